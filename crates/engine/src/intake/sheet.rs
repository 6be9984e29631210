//! Reads text files and CSV files as people save them, a row at a time.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use steadycat_core::UserId;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const START_BYTES: u64 = 64 * 1024;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title, a note or Excel's `sep=` line may stand above the header.
const MAX_ROWS_ABOVE_HEADER: usize = 20;
const TOTALS: [&str; 4] = ["total", "totals", "grandtotal", "sum"];

/// UTF-8 without a byte order mark, whose start can be looked at before it is read.
pub struct Text<'a>(Chain<Cursor<Vec<u8>>, Box<dyn Read + Send + 'a>>);

pub struct Sheet<'a> {
    reader: csv::Reader<Text<'a>>,
    header: Vec<String>,
    delimiter: u8,
    record: ByteRecord,
}

/// A row's number, in which empty lines do not count, and its cells or what is wrong with it.
pub type Row<'a> = (u64, Result<Vec<Cow<'a, str>>, String>);

impl<'a> Text<'a> {
    /// It may be gzipped.
    pub fn open(input: impl Read + Send + 'a) -> io::Result<Self> {
        let mut input = BufReader::new(input);
        let is_gzipped = input.fill_buf()?.starts_with(&GZIP_MAGIC);
        let bytes: Box<dyn Read + Send> =
            if is_gzipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let mut rest: Box<dyn Read + Send> = Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes));
        let mut start = Vec::new();
        rest.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        Ok(Self(Cursor::new(start).chain(rest)))
    }

    pub fn start(&self) -> &[u8] {
        self.0.get_ref().0.get_ref()
    }
}

impl Read for Text<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<'a> Sheet<'a> {
    /// `None` if none of the first rows is a header.
    pub fn open(text: Text<'a>, is_header: impl Fn(&[String]) -> bool) -> io::Result<Option<Self>> {
        let find_header = |delimiter| {
            let rows = reader(text.start(), delimiter).into_byte_records().map_while(Result::ok);
            let names =
                rows.take(MAX_ROWS_ABOVE_HEADER).map(|row| cells(&row).map(Cow::into_owned).collect::<Vec<_>>());
            let (rows_above, header) = names.enumerate().find(|(_, names)| is_header(names))?;
            Some((delimiter, rows_above, header))
        };
        let Some((delimiter, rows_above, header)) = DELIMITERS.into_iter().find_map(find_header) else {
            return Ok(None);
        };
        let mut sheet = Self { reader: reader(text, delimiter), header, delimiter, record: ByteRecord::new() };
        for _ in 0..=rows_above {
            sheet.reader.read_byte_record(&mut sheet.record)?;
        }
        Ok(Some(sheet))
    }

    pub fn header(&self) -> &[String] {
        &self.header
    }

    pub(crate) fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// In bytes. Blank lines before the last row count as part of it.
    pub(crate) fn start_of_last_row(&self) -> usize {
        self.record.position().map_or(0, |position| position.byte() as usize)
    }

    /// It passes over blank rows, and over the headers of further files that were joined to the first.
    pub fn next_row(&mut self) -> io::Result<Option<Row<'_>>> {
        while self.reader.read_byte_record(&mut self.record)? {
            let mut named = cells(&self.record).zip(&self.header);
            let is_header = named.all(|(cell, name)| cell.trim_start_matches('\u{feff}') == name);
            if !is_header && cells(&self.record).any(|cell| !cell.is_empty()) {
                let cells = self.fault().map_or_else(|| Ok(cells(&self.record).collect()), |fault| Err(fault.into()));
                return Ok(Some((self.reader.position().record(), cells)));
            }
        }
        Ok(None)
    }

    fn fault(&self) -> Option<&'static str> {
        let width = self.header.len();
        let is_a_row = |line: &[u8]| line.iter().filter(|&&byte| byte == self.delimiter).count() + 1 >= width;
        let has_rows = |cell: &[u8]| cell.split(|byte| b"\r\n".contains(byte)).skip(1).any(is_a_row);
        if cells(&self.record).skip(width).any(|cell| !cell.is_empty()) {
            Some("it has more cells than the header; a cell with a separator in it needs quotes")
        } else if self.record.as_slice().iter().any(|byte| b"\r\n".contains(byte)) && self.record.iter().any(has_rows) {
            Some("a quote is not closed, so the rows after it would be lost")
        } else {
            None
        }
    }
}

fn reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(input)
}

fn cells(record: &ByteRecord) -> impl Iterator<Item = Cow<'_, str>> {
    record.iter().map(|cell| String::from_utf8_lossy(cell.trim_ascii()))
}

/// `App User ID` and `app_user_id` are one name.
pub fn folded(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// An id of any kind, unless a spreadsheet or a wrong encoding has damaged it.
pub fn id(cell: &str) -> Result<&str, String> {
    let id = cell.strip_prefix("=\"").and_then(|id| id.strip_suffix('"')).unwrap_or(cell);
    if id.contains("E+") && id.replace(',', ".").parse::<f64>().is_ok() {
        return Err(format!(
            "the spreadsheet has rounded the id to `{id}`; format the column as text and export it again"
        ));
    }
    if id.contains(char::REPLACEMENT_CHARACTER) {
        return Err("an id is not in UTF-8; save the file as CSV UTF-8".into());
    }
    Ok(id)
}

pub fn user_id(cell: &str) -> Result<UserId, String> {
    if cell.len() < 16 && TOTALS.contains(&folded(cell).as_str()) {
        return Err(format!("`{cell}` looks like a sum and not a customer; remove the row"));
    }
    let user = UserId::new(id(cell)?).filter(|_| !cell.contains(char::is_control));
    user.ok_or_else(|| "the customer's id is empty or not an id".into())
}

/// For writing a cell. A spreadsheet runs one that starts like a formula, unless an apostrophe comes first.
pub fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r', '\n']);
    if is_formula { format!("'{text}") } else { text.into() }
}
