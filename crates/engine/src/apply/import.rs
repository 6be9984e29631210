//! Loads saved webhook bodies, one to a line.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use steadycat_revenuecat::webhook::MAX_BODY_BYTES;

use crate::{Delivery, Engine, Error, Receipt, Result, Source};

/// Larger batches write fewer pages for each event. These are as large as 150 MB of memory allows.
const STORE_BATCH_BYTES: usize = 6 * 1024 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Imported {
    pub accepted: usize,
    pub duplicates: usize,
    pub bad_lines: usize,
    /// Accepted, and parked.
    pub failed: i64,
}

impl Engine {
    /// `bad_line` is given the number and the fault of each line that is no event. It is safe to run again.
    pub fn import(&self, input: impl Read + Send, bad_line: impl FnMut(usize, &str) + Send) -> Result<Imported> {
        let failed_before = self.queries().status()?.failed;
        let (stored, to_apply) = mpsc::sync_channel(1);
        // One thread parses and stores while this one applies.
        let imported = std::thread::scope(|scope| {
            let storing = scope.spawn(move || self.store_lines(input, bad_line, &stored));
            for () in to_apply {
                self.apply_pending()?;
            }
            storing.join().unwrap_or(Err(Error::Panicked))
        })?;
        Ok(Imported { failed: self.queries().status()?.failed - failed_before, ..imported })
    }

    fn store_lines(
        &self,
        input: impl Read,
        mut bad_line: impl FnMut(usize, &str),
        stored: &mpsc::SyncSender<()>,
    ) -> Result<Imported> {
        let mut lines = BufReader::with_capacity(1 << 16, DecodeReaderBytesBuilder::new().strip_bom(true).build(input));
        let (mut imported, mut batch, mut batch_bytes) = (Imported::default(), Vec::new(), 0);
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            let length = read_line(&mut lines, &mut line).map_err(|error| Error::Input(error.to_string()))?;
            let parsed = match line.trim_ascii() {
                _ if length > MAX_BODY_BYTES + 2 => Some(Err("the line is longer than 1 MiB".to_owned())),
                [] => None,
                body => Some(Delivery::parse(body, Source::Import, self.now()).map_err(|error| error.to_string())),
            };
            match parsed {
                Some(Ok(delivery)) => batch.push(delivery),
                Some(Err(cause)) => {
                    imported.bad_lines += 1;
                    bad_line(number, &cause);
                }
                None => {}
            }
            batch_bytes += length.max(1024);
            if length == 0 || batch_bytes >= STORE_BATCH_BYTES {
                let accepted =
                    self.receive(&batch)?.into_iter().filter(|&receipt| receipt == Receipt::Accepted).count();
                (imported.accepted, imported.duplicates) =
                    (imported.accepted + accepted, imported.duplicates + batch.len() - accepted);
                batch.clear();
                batch_bytes = 0;
                // Nobody listening means that applying has failed, and will say why.
                if stored.send(()).is_err() || length == 0 {
                    break;
                }
            }
        }
        Ok(imported)
    }
}

/// Keeps no more of a line than could be a body, and returns its whole length: zero at the end of the input.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<usize> {
    let kept = input.by_ref().take(MAX_BODY_BYTES as u64 + 3).read_until(b'\n', line)?;
    Ok(kept + if line.ends_with(b"\n") { 0 } else { input.skip_until(b'\n')? })
}
