//! What each product was last sold for, in millionths of a dollar.

use steadycat_store::Db;

use super::hashes::short_hash;
use crate::Result;

/// Zero if nobody has paid for it.
pub(crate) fn usual_price(db: &mut Db, product: &str) -> Result<i64> {
    Ok(db.cursor(&name(product))?)
}

/// A renewal outranks a first payment, which may be prorated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Price {
    pub is_of_renewal: bool,
    pub usd_micros: i64,
}

/// Returns whether it is the product's first.
pub(crate) fn note_price(db: &mut Db, product: &str, price: Price) -> Result<bool> {
    let before = usual_price(db, product)?;
    if before == 0 || (price.is_of_renewal && before != price.usd_micros) {
        db.set_cursor(&name(product), price.usd_micros)?;
    }
    Ok(before == 0)
}

fn name(product: &str) -> String {
    format!("price/{:x}", short_hash(product))
}
