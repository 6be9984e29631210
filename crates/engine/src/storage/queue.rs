//! The kinds of work that fall due. All are rows of one table of jobs.

/// Facts to try again, by their place in the log.
pub(crate) const RETRY: &str = "retry";
/// Customers for whom the clock may have changed something. A job that comes too early is harmless.
pub(crate) const CLOCK: &str = "clock";
/// Customers whose recovery cases are to be looked at.
pub(crate) const REVIEW: &str = "review";
/// Reads of RevenueCat. Only these have priorities.
pub(crate) const READ: &str = "read";

/// Changes on their way to one endpoint.
pub(crate) fn endpoint(name: &str) -> String {
    format!("endpoint:{name}")
}
