use std::fs;

use steadycat_channels::{TemplateContext, TemplateError, Templates};

const BILLING: &str = "billing_issue.at_risk";

fn load<T: AsRef<[u8]>>(files: &[(&str, T)]) -> Result<Templates, TemplateError> {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    Templates::load(Some(folder.path()), None)
}

fn in_locale(locale: &str) -> TemplateContext {
    TemplateContext { locale: Some(locale.into()), ..TemplateContext::sample() }
}

#[test]
fn the_text_of_an_email() {
    let email = Templates::load(None, None).unwrap().email(BILLING, &TemplateContext::sample()).unwrap();
    assert_eq!(email.subject, "Your Acme payment did not go through");
    let expected = "\
Hi Alex,

The latest payment for your Acme Pro subscription did not go through. You still have access until March 14, 2027.

To keep it, please check your payment method with the App Store. If you already have, there is nothing more to do.

Update payment method:
https://apps.apple.com/account/billing

Acme

---
You are getting this email because of your Acme subscription or trial.
Unsubscribe from these emails: https://acme.example/unsubscribe/sample
Acme, 1 Example Street, Springfield";
    assert_eq!(email.text, expected);
}

#[test]
fn a_link_counts_in_the_message_or_a_layout_but_not_in_the_small_print() {
    let mut context = TemplateContext { action_url: None, ..TemplateContext::sample() };
    context.brand.postal_address = Some("Acme, https://acme.example/contact".into());
    let cases = [
        ("shared/footer.txt", "No link here.", false),
        ("shared/footer.txt", "See https://acme.example/terms?a=1&b=2.", false),
        (
            "shared/email.html",
            r#"<link href="https://fonts.example/a.css"><img src="https://acme.example/a.png">"#,
            false,
        ),
        ("shared/email.html", r#"<a href="mailto:help@acme.example">Help</a>"#, false),
        ("shared/email.html", "<A class=button\nhref='https://acme.example/pay'>Pay</A>", true),
        ("shared/email.txt", "Pay at https://acme.example/pay", true),
        ("billing_issue.at_risk/message.txt", "Pay at https://acme.example", true),
    ];
    for (file, source, has_link) in cases {
        assert_eq!(load(&[(file, source)]).unwrap().email(BILLING, &context).unwrap().has_link, has_link, "{source}");
    }
}

#[test]
fn every_built_in_links_to_the_store_and_fits_a_lock_screen() {
    let templates = Templates::load(None, None).unwrap();
    let sample = TemplateContext::sample();
    let without_links = TemplateContext { action_url: None, unsubscribe_url: None, ..sample.clone() };
    assert_eq!(templates.names().count(), 8);
    for name in templates.names() {
        let html = templates.email(name, &sample).unwrap().html;
        assert!(html.contains(r#"href="https://apps.apple.com/account/billing""#), "{name}");
        assert!(html.contains(r#"href="https://acme.example/unsubscribe/sample""#), "{name}");
        assert!(!templates.email(name, &without_links).unwrap().html.contains("href"), "{name}");
        let notice = templates.notice(name, &sample).unwrap();
        assert!(notice.title.len() <= 40 && notice.body.len() <= 110, "{notice:?}");
    }
}

#[test]
fn a_customers_name_stays_text() {
    let templates = Templates::load(None, None).unwrap();
    for (name, in_text, in_html) in [
        ("<b>\"A\"</b>", "Hi <b>\"A\"</b>,", "Hi &lt;b&gt;&quot;A&quot;&lt;/b&gt;,"),
        ("{{ 7 * 7 }}", "Hi {{ 7 * 7 }},", "Hi {{ 7 * 7 }},"),
        ("A\r\n\r\nB\u{202e}", "Hi A B,", "Hi A B,"),
        ("J.R. Zoë", "Hi J.R. Zoë,", "Hi J.R. Zoë,"),
        ("pay at evil.example", "Hi there,", "Hi there,"),
        (" ", "Hi there,", "Hi there,"),
        (&"x".repeat(500), "Hi there,", "Hi there,"),
    ] {
        let context = TemplateContext { customer_name: Some(name.into()), ..TemplateContext::sample() };
        let email = templates.email(BILLING, &context).unwrap();
        assert!(email.text.starts_with(in_text) && email.html.contains(in_html), "{name}: {}", email.text);
    }
}

#[test]
fn each_part_falls_back_from_region_to_language_to_default() {
    let templates = load(&[
        ("billing_issue.at_risk/pt-BR/subject.txt", "Brasil"),
        ("billing_issue.at_risk/pt/subject.txt", "Português"),
        ("billing_issue.at_risk/pt/message.txt", "Olá"),
        ("billing_issue.at_risk/subject.txt", "Ours"),
        ("shared/pt/unsubscribe.txt", "Cancelar"),
    ])
    .unwrap();
    for (locale, subject) in
        [("pt_br", "Brasil"), ("pt-PT", "Português"), ("de", "Ours"), ("../pt", "Ours"), ("", "Ours")]
    {
        assert_eq!(templates.email(BILLING, &in_locale(locale)).unwrap().subject, subject, "{locale}");
    }
    let html = templates.email(BILLING, &in_locale("pt-BR")).unwrap().html;
    for expected in [r#"lang="pt""#, ">Olá<", ">Cancelar<", ">Update payment method<"] {
        assert!(html.contains(expected), "{expected}");
    }
}

#[test]
fn a_new_template_may_serve_one_channel() {
    let templates = load(&[("last_call/title.txt", "Last call"), ("last_call/body.txt", "{{ app_name }}")]).unwrap();
    assert_eq!((templates.has_notice("last_call"), templates.has_email("last_call")), (true, false));
    assert_eq!(templates.notice("last_call", &TemplateContext::sample()).unwrap().body, "Acme");
    assert!(matches!(templates.email("shared", &TemplateContext::sample()), Err(TemplateError::Unknown { .. })));
}

#[test]
fn files_are_read_as_editors_save_them() {
    let utf16: Vec<u8> = "\u{feff}Olá\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let templates = load(&[
        ("billing_issue.at_risk/subject.txt", utf16),
        ("billing_issue.at_risk/message.txt", "\u{feff}One\r\nline\r\n \r\nTwo\r\n".into()),
        ("billing_issue.at_risk/.DS_Store", vec![0xff]),
    ]);
    let email = templates.unwrap().email(BILLING, &TemplateContext::sample()).unwrap();
    assert_eq!(email.subject, "Olá");
    assert!(email.text.starts_with("One line\n\nTwo\n\nUpdate"), "{}", email.text);
}

#[test]
fn mistakes_are_found_at_load_with_their_file_and_line() {
    for (file, source, expected) in [
        ("cancelled.lapsed/message.txt", "Hi\n{{ nmae }}", "cancelled.lapsed/message.txt:2"),
        ("cancelled.lapsed/message.txt", "{% if nmae %}x{% endif %}", "nmae"),
        ("cancelled.lapsed/de/body.txt", "\n\n{% if %}", "cancelled.lapsed/de/body.txt:3"),
        ("cancelled.lapsed/de/title.txt", "{{ customer_name }}", "can be absent"),
        ("shared/fr/email.html", "x{% if product and not action_url %}{{ oops }}{% endif %}", "shared/fr/email.html:1"),
        ("cancelled.lapsed/subject.txt", "{{ product or '' }}", "comes out empty"),
        ("cancelled.lapsed/subjcet.txt", "x", "subjcet.txt: expected"),
        ("canceled.lapsed/subject.txt", "x", "`canceled.lapsed` has no message.txt"),
        ("extra/de/title.txt", "x", "`extra` has no title.txt"),
    ] {
        let error = load(&[(file, source)]).err().expect(file).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn dates_and_store_names_are_in_the_language_of_the_words_around_them() {
    let words = "{{ store }}, {{ access_ends or '' }}";
    let templates =
        load(&[("billing_issue.at_risk/de/message.txt", words), ("billing_issue.at_risk/ja/message.txt", words)])
            .unwrap();
    for (locale, expected) in [
        ("de_AT", "App Store, 14. März 2027"),
        ("ja", "App Store, 2027年3月14日"),
        ("en-GB", "until 14 March 2027"),
        ("fr", "until March 14, 2027"),
    ] {
        let text = templates.email(BILLING, &in_locale(locale)).unwrap().text;
        assert!(text.contains(expected) && text.contains("the App Store") != expected.starts_with("App"), "{text}");
    }
    let gaps = templates.untranslated(BILLING, true);
    assert_eq!((gaps.len(), &*gaps[0].locale), (2, "de"));
    assert_eq!(gaps[0].parts, ["subject.txt", "button.txt", "footer.txt", "unsubscribe.txt"]);
}
