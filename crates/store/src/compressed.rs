//! Values that are compressed one by one, so that each can be read or erased alone. They are too short to repeat
//! themselves, so a built-in dictionary supplies what they have in common.

use std::cell::RefCell;
use std::sync::LazyLock;

use zstd::bulk::{Compressor, Decompressor};
use zstd::dict::{DecoderDictionary, EncoderDictionary};

use crate::driver::{Columns, FromRow, Value};
use crate::{Error, Result};

const LEVEL: i32 = 1;
/// Far above any value that is stored. A damaged header must not ask for all memory.
const MAX_BYTES: u64 = 1 << 30;

/// Its number is a value's first byte. A released dictionary never changes: a better one gets a new number.
#[derive(Debug, Clone, Copy)]
pub enum Dictionary {
    Webhook = 0,
    /// Facts and state.
    Record = 1,
}

/// Each is text that such values have in common, given entropy tables by zstd's `ZDICT_finalizeDictionary` from the
/// sandbox's events. Without tables, building them for each value takes as long as compressing it.
const DICTIONARIES: [&[u8]; 2] =
    [include_bytes!("../dictionaries/webhook.zdict"), include_bytes!("../dictionaries/record.zdict")];

static ENCODERS: LazyLock<[EncoderDictionary<'static>; 2]> =
    LazyLock::new(|| DICTIONARIES.map(|text| EncoderDictionary::copy(text, LEVEL)));
static DECODERS: LazyLock<[DecoderDictionary<'static>; 2]> =
    LazyLock::new(|| DICTIONARIES.map(DecoderDictionary::copy));

thread_local! {
    static COMPRESSORS: RefCell<[Compressor<'static>; 2]> = RefCell::new(ENCODERS.each_ref().map(compressor));
    static DECOMPRESSORS: RefCell<[Decompressor<'static>; 2]> =
        RefCell::new(DECODERS.each_ref().map(|it| Decompressor::with_prepared_dictionary(it).expect("it is built in")));
}

fn compressor(dictionary: &'static EncoderDictionary<'static>) -> Compressor<'static> {
    let mut compressor = Compressor::with_prepared_dictionary(dictionary).expect("it is built in");
    // The first byte says the same in less.
    compressor.include_dictid(false).expect("zstd has this setting");
    compressor
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Compressed(pub Vec<u8>);

impl Compressed {
    pub fn new(dictionary: Dictionary, bytes: &[u8]) -> Self {
        let frame = COMPRESSORS.with_borrow_mut(|compressors| compressors[dictionary as usize].compress(bytes));
        Self([&[dictionary as u8][..], &frame.expect("any bytes can be compressed")].concat())
    }

    /// `None` if it is damaged.
    pub fn decompressed_bytes(&self) -> Option<usize> {
        let size = zstd::zstd_safe::get_frame_content_size(self.0.get(1..)?).ok()??;
        (size <= MAX_BYTES).then_some(size as usize)
    }

    pub fn decompress(&self) -> Result<Vec<u8>> {
        let (&dictionary, frame) = self.0.split_first().ok_or(Error::Undecodable)?;
        let decompress = |decompressors: &mut [Decompressor<'_>; 2]| {
            decompressors.get_mut(usize::from(dictionary))?.decompress(frame, self.decompressed_bytes()?).ok()
        };
        DECOMPRESSORS.with_borrow_mut(decompress).ok_or(Error::Undecodable)
    }
}

impl<'a> From<&'a Compressed> for Value<'a> {
    fn from(value: &'a Compressed) -> Self {
        value.0.as_slice().into()
    }
}

impl<'a> From<&'a Option<Compressed>> for Value<'a> {
    fn from(value: &'a Option<Compressed>) -> Self {
        value.as_ref().map(|value| value.0.as_slice()).into()
    }
}

impl FromRow for Compressed {
    fn read(columns: &mut Columns<'_>) -> Result<Self> {
        columns.take().map(Self)
    }
}

impl FromRow for Option<Compressed> {
    fn read(columns: &mut Columns<'_>) -> Result<Self> {
        Ok(columns.take::<Option<Vec<u8>>>()?.map(Compressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_damage_is_an_error() {
        for bytes in [&b""[..], b"\xff\0", &[b'x'; 1 << 20]] {
            let mut compressed = Compressed::new(Dictionary::Webhook, bytes);
            assert_eq!(compressed.decompress().unwrap(), bytes);
            compressed.0.pop();
            assert!(compressed.decompress().is_err());
        }
        assert!(Compressed(b"not state".to_vec()).decompress().is_err());
    }
}
