use jiff::civil::Date;
use minijinja::{Value, context};
use url::Url;

use super::{Brand, locale};
use crate::text::one_line;

const MAX_NAME_CHARS: usize = 60;

/// All that a template may say.
#[derive(Clone, Debug)]
pub struct TemplateContext {
    pub brand: Brand,
    /// Untrusted. It is left out if it is very long, or if a mail client might turn it into a link.
    pub customer_name: Option<String>,
    pub product: Option<String>,
    /// RevenueCat's name for it, such as `app_store`.
    pub store: String,
    pub action_url: Option<Url>,
    pub has_access: bool,
    /// The day on which access ends, or ended, where the customer is.
    pub access_ends: Option<Date>,
    pub unsubscribe_url: Option<Url>,
    /// Untrusted. Anything but a language tag means the default.
    pub locale: Option<String>,
}

impl TemplateContext {
    /// With every optional fact present.
    pub fn sample() -> Self {
        Self {
            brand: Brand {
                postal_address: Some("Acme, 1 Example Street, Springfield".into()),
                logo_url: Url::parse("https://acme.example/logo.png").ok(),
                ..Brand::named("Acme")
            },
            customer_name: Some("Alex".into()),
            product: Some("Acme Pro".into()),
            store: "app_store".into(),
            action_url: Url::parse("https://apps.apple.com/account/billing").ok(),
            has_access: true,
            access_ends: Date::new(2027, 3, 14).ok(),
            unsubscribe_url: Url::parse("https://acme.example/unsubscribe/sample").ok(),
            locale: None,
        }
    }

    /// The sample with every combination of its optional facts, so that a check takes each branch on them.
    pub(super) fn samples(locale: Option<&str>) -> Vec<Self> {
        let omissions: [fn(&mut Self); 7] = [
            |context| context.customer_name = None,
            |context| context.product = None,
            |context| context.action_url = None,
            |context| context.access_ends = None,
            |context| context.has_access = false,
            |context| context.unsubscribe_url = None,
            |context| context.brand = Brand::named("Acme"),
        ];
        let mut samples = vec![Self { locale: locale.map(Into::into), ..Self::sample() }];
        for omit in omissions {
            let mut without = samples.clone();
            without.iter_mut().for_each(omit);
            samples.append(&mut without);
        }
        samples
    }

    pub(super) fn language_tag(&self) -> Option<String> {
        self.locale.as_deref().and_then(locale::normalize)
    }

    /// For a file that is written in `language`.
    pub(super) fn variables(&self, language: &str) -> Value {
        let own = self.language_tag();
        // The customer's region counts only within the language of the words around it.
        let tag = own.as_deref().filter(|own| locale::is_same_language(own, language)).unwrap_or(language);
        let link = |url: &Option<Url>| url.as_ref().map(Url::to_string);
        let Brand { app_name, postal_address, logo_url, color } = &self.brand;
        context! {
            app_name => app_name.clone(),
            postal_address => postal_address.clone(),
            logo_url => link(logo_url),
            color => color.to_string(),
            color_on_it => color.contrasting().to_string(),
            customer_name => self.customer_name.as_deref().map(one_line).filter(|name| is_plain_name(name)),
            product => self.product.as_deref().map(one_line).filter(|product| !product.is_empty()),
            store => self.store_name(language).to_owned(),
            store_id => self.store.clone(),
            action_url => link(&self.action_url),
            has_access => self.has_access,
            access_ends => self.access_ends.map(|day| locale::long_date(day, tag)),
            unsubscribe_url => link(&self.unsubscribe_url),
            locale => own.clone(),
        }
    }

    /// In English it reads after "through". Other languages get the bare name, and add their own article.
    fn store_name(&self, language: &str) -> &str {
        let (english, bare) = match self.store.as_str() {
            "app_store" | "mac_app_store" => ("the App Store", "App Store"),
            "play_store" => ("Google Play", "Google Play"),
            "amazon" => ("the Amazon Appstore", "Amazon Appstore"),
            "roku" => ("Roku", "Roku"),
            _ => ("our website", self.brand.app_name.as_str()),
        };
        if locale::is_same_language(language, locale::ENGLISH) { english } else { bare }
    }
}

/// Escaping does not stop a mail client from linking `evil.example`. Initials, as in `J.R. Smith`, are fine.
fn is_plain_name(name: &str) -> bool {
    let starts_like_domain = |rest: &str| rest.chars().take(2).filter(|c| c.is_alphanumeric()).count() == 2;
    let has_link =
        name.contains('@') || name.contains("://") || name.split(['.', '。']).skip(1).any(starts_like_domain);
    !has_link && (1..=MAX_NAME_CHARS).contains(&name.chars().count())
}
