//! What a template is told about a case.

use std::collections::BTreeMap;

use steadycat_channels::{Brand, TemplateContext};
use steadycat_core::{Case, CaseKind, ContactPolicy, Stage, Time, UserId, by_product};
use steadycat_engine::Contact;
use url::Url;

use super::link::{Link, payment_page, store_page};

/// How the app speaks of itself.
#[derive(Debug, Clone)]
pub struct Voice {
    pub brand: Brand,
    /// Names by product id. An id itself is never shown.
    pub products: BTreeMap<String, String>,
    /// By store.
    pub links: BTreeMap<String, Link>,
    /// For the time zone that dates are in.
    pub policy: ContactPolicy,
}

/// Whom a preview or a test is written for.
#[derive(Debug, Clone)]
pub struct Example {
    pub kind: CaseKind,
    pub stage: Stage,
    pub store: String,
    pub locale: Option<String>,
}

impl Example {
    /// The kind and the stage are those in the template's name, if it has them.
    pub fn for_template(name: &str, store: Option<String>, locale: Option<String>) -> Self {
        let (kind, stage) = name.split_once('.').unwrap_or_default();
        Self {
            kind: kind.parse().unwrap_or(CaseKind::BillingIssue),
            stage: stage.parse().unwrap_or(Stage::AtRisk),
            store: store.filter(|store| !store.is_empty()).map_or("app_store".into(), |store| store.to_lowercase()),
            locale,
        }
    }
}

impl Voice {
    pub(crate) fn context(&self, case: &Case, customer: &UserId, contact: &Contact) -> TemplateContext {
        let (store, zone) = (case.purchase.store.as_str(), contact.zone(&self.policy));
        let day = |end: Time| Some(zone.to_datetime(jiff::Timestamp::from_millisecond(end.millis()).ok()?).date());
        let [email, product, locale] =
            [&contact.email, &case.product, &contact.locale].map(|it| it.as_deref().unwrap_or(""));
        let values = [customer.as_str(), email, product, locale];
        TemplateContext {
            brand: self.brand.clone(),
            customer_name: contact.name.clone(),
            product: case.product.as_deref().and_then(|id| by_product(&self.products, id)).cloned(),
            store: store.into(),
            action_url: self.link(store, case.kind, contact.management_url(case), values),
            has_access: case.stage == Stage::AtRisk,
            access_ends: case.access_ends.filter(|_| case.stage == Stage::Lapsed || case.end_is_stated).and_then(day),
            unsubscribe_url: None,
            locale: contact.locale.clone(),
        }
    }

    /// A made-up customer under the real settings.
    pub(super) fn sample(&self, Example { kind, stage, store, locale }: &Example) -> TemplateContext {
        let (product, name) = self.products.first_key_value().unzip();
        let values =
            ["sample-user", "alex@example.com", product.map_or("", String::as_str), locale.as_deref().unwrap_or("")];
        TemplateContext {
            brand: self.brand.clone(),
            product: name.cloned(),
            store: store.clone(),
            action_url: self.link(store, *kind, None, values),
            has_access: *stage == Stage::AtRisk,
            locale: locale.clone(),
            ..TemplateContext::sample()
        }
    }

    /// Whether every customer of the store has a link, whatever RevenueCat says of them.
    pub(super) fn has_link(&self, store: &str) -> bool {
        self.links.contains_key(store) || store_page(store).is_some()
    }

    /// `own` is the customer's page according to RevenueCat.
    fn link(&self, store: &str, kind: CaseKind, own: Option<&str>, values: [&str; 4]) -> Option<Url> {
        let pages = [payment_page(store, kind), own, store_page(store)];
        let mut pages = pages.into_iter().flatten().flat_map(Url::parse).filter(|url| url.scheme() == "https");
        self.links.get(store).and_then(|link| link.fill(values)).or_else(|| pages.next())
    }
}
