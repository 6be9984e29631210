//! What each product was last sold for, in millionths of a dollar.

use steadycat_store::Db;

use super::hashes::short_hash;
use crate::Result;

/// Zero if nobody has paid for it.
pub(crate) fn usual_price(db: &mut Db, product: &str) -> Result<i64> {
    Ok(db.cursor(&name(product))?)
}

/// Returns whether it is the product's first.
pub(crate) fn note_price(db: &mut Db, product: &str, usd_micros: i64) -> Result<bool> {
    let before = usual_price(db, product)?;
    if before != usd_micros {
        db.set_cursor(&name(product), usd_micros)?;
    }
    Ok(before == 0)
}

fn name(product: &str) -> String {
    format!("price/{:x}", short_hash(product))
}
