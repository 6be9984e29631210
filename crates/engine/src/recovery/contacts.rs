//! Where a customer can be reached.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use steadycat_core::{Case, ContactPolicy, Environment, PurchaseKey, Store, Time, UserId};
use steadycat_revenuecat::webhook::Event;
use steadycat_store::{ContactRow, Db, Lock};

use super::CustomerCases;
use crate::storage::erasures::erasures;
use crate::storage::json;
use crate::storage::log::{BODIES_AT_ONCE, indexed_through};
use crate::{Recovery, Result};

const ATTRIBUTES: [&str; 4] = ["$email", "$displayName", "$apnsTokens", "$fcmTokens"];
const COUNTRY: &str = "country_code";
const MAX_ATTRIBUTE_BYTES: usize = 4096;

/// What the app's backend has said. It takes priority over attributes, and an empty string means that there is none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AppContact {
    pub email: Option<String>,
    pub name: Option<String>,
    pub apns_token: Option<String>,
    pub fcm_token: Option<String>,
    pub time_zone: Option<String>,
    pub locale: Option<String>,
    pub marketing_consent: Option<bool>,
    /// Of their latest event. The app cannot set it.
    #[serde(skip)]
    pub country: Option<String>,
    /// Nor these, which come from the read before a message.
    #[serde(skip)]
    pub pages: Vec<ManagementPage>,
}

/// Where RevenueCat says that a customer manages one subscription.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ManagementPage {
    pub environment: Environment,
    pub store: Store,
    pub product: Option<String>,
    pub url: String,
}

/// The app's details laid over RevenueCat's attributes, which clients write. No string is empty, and none is checked.
pub type Contact = AppContact;

impl Contact {
    /// With each field that it lacks taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            email: self.email.or(other.email),
            name: self.name.or(other.name),
            apns_token: self.apns_token.or(other.apns_token),
            fcm_token: self.fcm_token.or(other.fcm_token),
            time_zone: self.time_zone.or(other.time_zone),
            locale: self.locale.or(other.locale),
            marketing_consent: self.marketing_consent.or(other.marketing_consent),
            ..other
        }
    }

    /// That of the case's product, or else of another from its store.
    pub fn management_url(&self, case: &Case) -> Option<&str> {
        let PurchaseKey { environment, store, .. } = &case.purchase;
        let pages = self.pages.iter().filter(|page| (&page.environment, &page.store) == (environment, store));
        pages.max_by_key(|page| page.product == case.product).map(|page| page.url.as_str())
    }

    pub fn zone(&self, policy: &ContactPolicy) -> TimeZone {
        policy.zone_for(self.time_zone.as_deref(), self.country.as_deref())
    }
}

#[derive(Default, PartialEq, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stored {
    /// The newest value of each, which is empty if it was cleared.
    attributes: BTreeMap<String, (Time, String)>,
    app: Option<(Time, AppContact)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pages: Option<(Time, Vec<ManagementPage>)>,
}

impl Stored {
    fn set(&mut self, name: &str, at: Time, value: &str) {
        let value =
            (at, if value.len() <= MAX_ATTRIBUTE_BYTES { value.trim().replace('\0', "") } else { String::new() });
        if (name == COUNTRY || ATTRIBUTES.contains(&name))
            && self.attributes.get(name).is_none_or(|known| *known < value)
        {
            self.attributes.insert(name.into(), value);
        }
    }

    /// A client's clock dates an attribute, but not past the event that carries it, or it could never be replaced.
    pub fn take_attributes(&mut self, body: &[u8], generated_at: Time) {
        let text = String::from_utf8_lossy(body);
        let Ok(event) = Event::parse(&text) else { return };
        let country = event.text(COUNTRY).ok().flatten().map(|code| (COUNTRY, None, code));
        for (name, at, value) in event.attributes(&ATTRIBUTES).into_iter().chain(country) {
            self.set(name, at.map_or(generated_at, Time::from_millis).min(generated_at), &value);
        }
    }

    fn merge(mut self, other: Self) -> Self {
        other.attributes.iter().for_each(|(name, (at, value))| self.set(name, *at, value));
        self.app = self.app.into_iter().chain(other.app).max_by_key(|&(at, _)| at);
        self.pages = self.pages.into_iter().chain(other.pages).max_by_key(|&(at, _)| at);
        self
    }

    pub fn contact(&self) -> Contact {
        let app = self.app.clone().map(|(_, app)| app).unwrap_or_default();
        let filled = |value: Option<String>| value.filter(|value| !value.is_empty());
        let or_attribute = |value: Option<String>, name| {
            filled(value.or_else(|| self.attributes.get(name).map(|(_, value)| value.clone())))
        };
        Contact {
            email: or_attribute(app.email, "$email"),
            name: or_attribute(app.name, "$displayName"),
            apns_token: or_attribute(app.apns_token, "$apnsTokens"),
            fcm_token: or_attribute(app.fcm_token, "$fcmTokens"),
            time_zone: filled(app.time_zone),
            locale: filled(app.locale),
            marketing_consent: app.marketing_consent,
            country: or_attribute(None, COUNTRY),
            pages: self.pages.clone().map(|(_, pages)| pages).unwrap_or_default(),
        }
    }

    fn searchable_email(&self) -> Option<String> {
        self.contact().email.map(|email| email.to_lowercase()).filter(|email| email.len() <= 320)
    }

    pub fn row(&self, alias: &UserId) -> ContactRow {
        ContactRow { alias: alias.to_string(), state: json::encode(self) }
    }

    pub fn load<'a>(db: &mut Db, aliases: impl IntoIterator<Item = &'a UserId>) -> Result<Self> {
        let rows = db.contacts(aliases.into_iter().map(UserId::as_str))?;
        rows.iter().map(|row| json::decode(&row.state)).fold_ok(Self::default(), Self::merge)
    }
}

/// The attributes in some events' bodies, on their way to contacts, which are searchable and outlive the bodies.
#[derive(Default)]
pub(crate) struct Attributes {
    latest: BTreeMap<UserId, Stored>,
    /// Those that a later event has replaced too.
    emails: BTreeSet<(UserId, String)>,
}

impl Attributes {
    pub fn take(&mut self, user: &UserId, body: &[u8], generated_at: Time) {
        let mut heard = Stored::default();
        heard.take_attributes(body, generated_at);
        self.emails.extend(heard.searchable_email().map(|email| (user.clone(), email)));
        let latest = self.latest.entry(user.clone()).or_default();
        *latest = std::mem::take(latest).merge(heard);
    }

    pub fn save(self, db: &mut Db) -> Result<()> {
        db.add_emails(self.emails.iter().map(|(user, email)| (user.as_str(), email.as_str())))?;
        let rows = db.contacts(self.latest.keys().map(UserId::as_str))?;
        let known: foldhash::HashMap<_, _> = rows.into_iter().map(|row| (row.alias, row.state)).collect();
        let mut changed = Vec::new();
        for (user, heard) in self.latest {
            // To start afresh would lose what the app has said, a refusal of marketing included.
            let Ok(before) = known.get(user.as_str()).map_or(Ok(Stored::default()), |state| json::decode(state)) else {
                tracing::error!("a stored contact cannot be read, so it was not updated");
                continue;
            };
            let after = before.clone().merge(heard);
            changed.extend((after != before).then(|| after.row(&user)));
        }
        Ok(db.save_contacts(&changed)?)
    }
}

impl CustomerCases {
    pub(super) fn contact(&self, db: &mut Db) -> Result<Contact> {
        let (indexed, mut stored) = (indexed_through(db)?, Stored::load(db, self.identity.aliases())?);
        let generated_at: foldhash::HashMap<_, _> =
            self.events.iter().copied().filter(|&(seq, _)| seq > indexed).collect();
        for seqs in &generated_at.keys().copied().chunks(BODIES_AT_ONCE) {
            for (seq, body) in db.bodies(seqs)? {
                stored.take_attributes(&body.decompress()?, generated_at[&seq]);
            }
        }
        Ok(stored.contact())
    }
}

impl Recovery<'_> {
    /// Replaces what the app has said. The customer need not be known yet.
    pub fn set_contact(&self, user: &UserId, contact: AppContact) -> Result<()> {
        self.change_contact(user, |said| *said = contact)
    }

    /// Changes some of what the app has said, under whichever of their ids it said it.
    pub fn change_contact(&self, user: &UserId, change: impl FnOnce(&mut AppContact)) -> Result<()> {
        self.update_contact(user, |db, stored| {
            let mut contact = self.stored_contact(db, user)?.app.map(|(_, contact)| contact).unwrap_or_default();
            change(&mut contact);
            stored.app = Some((self.now(), contact));
            Ok(())
        })
    }

    /// Under all their ids. The customer need not be known yet.
    pub(super) fn stored_contact(&self, db: &mut Db, user: &UserId) -> Result<Stored> {
        let mut state = self.working_set(db)?;
        let aliases = match state.find(user)? {
            Some(id) => state.customer(id)?.identity.aliases().clone(),
            None => BTreeSet::from([user.clone()]),
        };
        Stored::load(state.db, &aliases)
    }

    /// What RevenueCat's API has just listed. Each attribute comes with when it was set.
    pub fn refresh_contact(
        &self,
        user: &UserId,
        attributes: &[(String, Time, String)],
        pages: Vec<ManagementPage>,
    ) -> Result<()> {
        let now = self.now();
        self.update_contact(user, |_, stored| {
            attributes.iter().for_each(|(name, at, value)| stored.set(name, now.min(*at), value));
            stored.pages = Some((now, pages));
            Ok(())
        })
    }

    fn update_contact(&self, user: &UserId, update: impl FnOnce(&mut Db, &mut Stored) -> Result<()>) -> Result<()> {
        self.database.write(Lock::State, |db| {
            if erasures(db, [user])?.values().any(|erasure| erasure.returned_at.is_none()) {
                return Ok(());
            }
            let mut stored = Stored::load(db, [user])?;
            update(db, &mut stored)?;
            db.add_emails(stored.searchable_email().as_deref().map(|email| (user.as_str(), email)))?;
            Ok(db.save_contacts(&[stored.row(user)])?)
        })
    }
}
