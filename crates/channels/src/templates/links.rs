//! Finds the links that the user has written into an email.

use super::TemplateContext;

/// Whether the text or the HTML leads anywhere but to the small print: `footer`, the postal address, the logo and the
/// page for unsubscribing.
pub(super) fn beyond_small_print(text: &str, html: &str, footer: &str, context: &TemplateContext) -> bool {
    let TemplateContext { brand, unsubscribe_url, .. } = context;
    let [unsubscribe, logo] = [unsubscribe_url, &brand.logo_url].map(|url| url.as_ref().map_or("", |url| url.as_str()));
    let small_print = [footer, brand.postal_address.as_deref().unwrap_or(""), logo];
    let mut links = in_text(text).chain(anchors(html).flat_map(in_text)).map(|link| link.replace("&amp;", "&"));
    links.any(|link| link != unsubscribe && !small_print.iter().any(|part| part.contains(&link)))
}

pub(super) fn in_text(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'<>()".contains(c));
    words.filter(|word| word.contains("://")).map(|word| word.trim_end_matches(['.', ',']))
}

/// The inside of each `<a>` tag. The addresses of images, fonts and namespaces are nothing to click on.
fn anchors(html: &str) -> impl Iterator<Item = &str> {
    let tags = html.split('<').skip(1).filter_map(|rest| Some(rest.split_once('>')?.0));
    tags.filter(|tag| tag.split_whitespace().next().is_some_and(|name| name.eq_ignore_ascii_case("a")))
}
