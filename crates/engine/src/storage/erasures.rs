//! Recognises erased ids, of which only a hash is kept.

use foldhash::HashMap;
use steadycat_core::UserId;
use steadycat_store::{Db, ErasureRow};

use super::hashes::Suppressible;

pub(crate) fn erasure_key(user: &UserId) -> String {
    Suppressible::Customer(user).key().0
}

/// Of those ids that have ever been erased.
pub(crate) fn erasures<'a>(
    db: &mut Db,
    users: impl IntoIterator<Item = &'a UserId>,
) -> steadycat_store::Result<HashMap<UserId, ErasureRow>> {
    let by_key: HashMap<_, _> = users.into_iter().map(|user| (erasure_key(user), user)).collect();
    let rows = db.erasures(by_key.keys().map(String::as_str))?;
    Ok(rows.into_iter().map(|row| (by_key[&row.key].clone(), row)).collect())
}
