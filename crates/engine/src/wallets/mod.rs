//! What the app and its operators do to wallets. What facts do to them is in `apply`.

mod opening;
mod opening_csv;
mod transact;
mod withheld;

use foldhash::HashSet;
use itertools::Itertools;
use steadycat_core::{Fact, FactKind, UserId};

pub use self::opening::{Opened, OpeningBalance};
pub use self::opening_csv::parse_opening_balances;
pub use self::transact::{Refusal, Request, Transacted};
use crate::{Delivery, Result, Wallets};

impl Wallets<'_> {
    /// Makes customers of those who are unknown, through the log, so that `rebuild` keeps them.
    fn introduce<'a>(&self, users: impl IntoIterator<Item = &'a UserId>) -> Result<()> {
        for users in users.into_iter().unique().collect_vec().chunks(5000) {
            let known = self.database.read(|db| db.customer_ids(users.iter().map(|user| user.as_str())))?;
            let known: HashSet<_> = known.iter().map(|(alias, _)| alias.as_str()).collect();
            let introduction = |user: &&UserId| {
                let fact = Fact { at: Some(self.now()), users: vec![(*user).clone()], kind: FactKind::Identity };
                Delivery::internal("WALLET_OPENED", &fact, self.now())
            };
            let introductions =
                users.iter().filter(|user| !known.contains(user.as_str())).map(introduction).collect_vec();
            if !introductions.is_empty() {
                self.receive(&introductions)?;
                self.apply_pending()?;
            }
        }
        Ok(())
    }
}
