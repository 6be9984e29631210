//! What becomes of one step of one case.

use std::time::Duration;

use crate::{Channel, SendResult};

const RETRY_SECONDS: [u64; 7] = [5, 30, 120, 600, 3600, 3 * 3600, 6 * 3600];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum MessageStatus {
    Waiting,
    Retrying,
    /// Claimed. If its process dies, it becomes `Unknown`.
    Sending,
    Sent,
    Unknown,
    Failed,
    Skipped,
    DryRun,
    Dismissed,
}

impl MessageStatus {
    /// What follows the attempt with this number, from 1, and how long to wait before another.
    pub fn after(result: &SendResult, channel: Channel, attempt: usize) -> (Self, Duration) {
        let backoff = RETRY_SECONDS.get(attempt.saturating_sub(1)).map(|&seconds| Duration::from_secs(seconds));
        match (result, backoff) {
            (SendResult::Accepted, _) => (Self::Sent, Duration::ZERO),
            (SendResult::Temporary { retry_after, .. }, Some(wait)) => {
                (Self::Retrying, wait.max(retry_after.unwrap_or_default()))
            }
            // A webhook's receiver drops repeats by their id.
            (SendResult::Unknown { .. }, Some(wait)) if channel == Channel::Webhook => (Self::Retrying, wait),
            (SendResult::Unknown { .. }, _) => (Self::Unknown, Duration::ZERO),
            _ => (Self::Failed, Duration::ZERO),
        }
    }

    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Waiting | Self::Retrying)
    }

    /// Whether the customer has, or may have, received it; or would have, in a dry run.
    pub fn is_contact(self) -> bool {
        matches!(self, Self::Sending | Self::Sent | Self::Unknown | Self::DryRun)
    }
}

#[cfg(test)]
mod tests {
    use super::MessageStatus::*;
    use super::*;

    #[test]
    fn only_what_cannot_have_arrived_is_sent_again() {
        let unknown = || SendResult::Unknown { cause: String::new() };
        let slow_down = SendResult::Temporary { cause: String::new(), retry_after: Some(Duration::from_secs(90)) };
        let cases = [
            (SendResult::Accepted, Channel::Email, 1, Sent, 0),
            (SendResult::temporary(""), Channel::Email, 2, Retrying, 30),
            (slow_down, Channel::Push, 1, Retrying, 90),
            (SendResult::temporary(""), Channel::Email, 8, Failed, 0),
            (unknown(), Channel::Email, 1, Unknown, 0),
            (unknown(), Channel::Webhook, 1, Retrying, 5),
            (unknown(), Channel::Webhook, 8, Unknown, 0),
            (SendResult::Unreachable { cause: String::new() }, Channel::Push, 1, Failed, 0),
        ];
        for (result, channel, attempt, status, seconds) in cases {
            let expected = (status, Duration::from_secs(seconds));
            assert_eq!(MessageStatus::after(&result, channel, attempt), expected, "{result:?} by {channel}");
        }
    }
}
