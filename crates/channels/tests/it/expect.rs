//! Assertions and values that the channels' tests share.

use steadycat_channels::{Push, SendResult, SetupError};

/// 2027-01-15T08:00:00Z
pub const NOW: i64 = 1_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Accepted,
    Temporary,
    Unreachable,
    Rejected,
    Unknown,
}

#[track_caller]
pub fn assert_outcome(outcome: &SendResult, expected: Kind, cause: &str) {
    let kind = match outcome {
        SendResult::Accepted => Kind::Accepted,
        SendResult::Temporary { .. } => Kind::Temporary,
        SendResult::Unreachable { .. } => Kind::Unreachable,
        SendResult::Rejected { .. } => Kind::Rejected,
        SendResult::Unknown { .. } => Kind::Unknown,
    };
    assert_eq!(kind, expected, "{outcome:?}");
    assert!(outcome.cause().unwrap_or_default().contains(cause), "{outcome:?} lacks {cause:?}");
}

/// Tests put `hunter2` in the values that an error must not repeat.
#[track_caller]
pub fn assert_refused<T>(built: Result<T, SetupError>, expected: &str) {
    let error = built.err().expect("the settings were accepted");
    assert!(error.to_string().contains(expected), "{error}");
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
}

/// Compiles only if the send could be spawned on another thread.
pub fn sendable<F: Future + Send>(future: F) -> F {
    future
}

pub const PUSH: Push = Push { title: "Payment failed", body: "Check your card", url: None, collapse_id: None };
