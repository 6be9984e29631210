pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Messages never quote stored values, so they are safe to log.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Database(#[from] steadycat_store::Error),
    #[error("stored state cannot be read; `steadycat rebuild` derives it again")]
    DamagedState,
    #[error("the stored fact of event {event_id} cannot be read; reprocess the event to decode its body again")]
    DamagedFact { event_id: String },
    #[error("the stored value `{name}` cannot be read; copy its row of the table `notes` from a backup")]
    DamagedValue { name: String },
    #[error("version {version} of the stored settings cannot be read")]
    DamagedSettings { version: i64 },
    #[error(
        "the settings leave out the currency `{code}`, of which {holders} customers have a balance. Put [currencies.{code}] \
         back or, to drop it on purpose, add `retired = [\"{code}\"]` under [wallets]"
    )]
    CurrencyInUse { code: String, holders: i64 },
    #[error(
        "it belongs to the RevenueCat project `{recorded}`, and the settings name `{given}`. Give each project a \
         database or a `schema` of its own. If `{recorded}` was a mistake, run `steadycat serve --change-project` once"
    )]
    OtherProject { recorded: String, given: String },
    #[error("a rule panicked; this is a bug in steadycat")]
    Panicked,
    #[error("the input cannot be read: {0}")]
    Input(String),
    #[error("events kept being erased or decoded again during the rebuild, so it changed nothing; run it again")]
    Rewritten,
}

impl Error {
    /// Whether the settings that this process was started with are to blame.
    pub fn is_wrong_settings(&self) -> bool {
        matches!(self, Self::CurrencyInUse { .. } | Self::OtherProject { .. })
    }

    /// Whether the database is to blame, and not the data at hand.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Database(steadycat_store::Error::Unavailable(_) | steadycat_store::Error::Locked))
    }
}
