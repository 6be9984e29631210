use std::time::Duration;

/// How one attempt to send ended. A `cause` is safe to log: it holds no address, token, secret or server's free text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum SendResult {
    Accepted,
    /// Not delivered, and safe to retry. A fault in our own settings ends here, so that it costs no customer anything.
    Temporary {
        cause: String,
        retry_after: Option<Duration>,
    },
    /// The address or token is permanently bad: suppress it.
    Unreachable {
        cause: String,
    },
    /// This message will never be accepted, but the recipient is not at fault.
    Rejected {
        cause: String,
    },
    /// It may have been accepted, so sending it again may repeat it.
    Unknown {
        cause: String,
    },
}

impl SendResult {
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Accepted => None,
            Self::Temporary { cause, .. }
            | Self::Unreachable { cause }
            | Self::Rejected { cause }
            | Self::Unknown { cause } => Some(cause),
        }
    }

    pub fn temporary(cause: impl Into<String>) -> Self {
        Self::Temporary { cause: cause.into(), retry_after: None }
    }
}
