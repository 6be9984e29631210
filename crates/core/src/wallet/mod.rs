//! What a wallet should hold: a pure function of its customer's payments, the settings of their time, the app's own
//! transactions and the clock.
//!
//! [`awards`] says what each payment grants, as a [`Lot`]. A lot knows what the ledger holds for it, so when a late
//! fact changes it, the difference is appended. [`redraw`] says which lot each spend drew on.

mod award;
mod balance;
mod currency;
mod keeper;
mod lot;
mod spend;

pub use self::award::{Award, Awarding, Withheld, awards, lot_keys};
pub use self::balance::{Balance, OutOfRange, StatedBalance, check_adjustments};
pub use self::currency::{Currency, CurrencyHistory, CurrencySettings, Grant, MAX_AMOUNT, MAX_BALANCE, by_product};
pub use self::keeper::{Keeper, NoKeeper};
pub use self::lot::{Cause, Credit, Lot, Posting};
pub use self::spend::{Allowances, Transaction, carry_over, redraw};
