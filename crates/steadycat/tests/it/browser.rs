//! The dashboard in headless Chromium.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use steadycat_testkit::{ADMIN_KEY, TestDatabase, now_ms};

use crate::operations::{cancellation, serve};
use crate::served::{Served, answer, purchase};

const ENTER: char = '\u{e007}';
const HOSTILE: &str = r#"<img src=x onerror="document.title='run'"><script>document.title='run'</script>{{7*7}}"#;

/// A WebDriver session.
struct Browser {
    client: reqwest::Client,
    url: String,
    driver: Child,
}

impl Browser {
    async fn start() -> Self {
        let mut driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', ""))).unwrap();
        std::thread::spawn(move || lines.count());
        let mut args =
            vec!["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"];
        // Over a pipe, the browser ends with its driver.
        args.push("--remote-debugging-pipe");
        args.extend((Command::new("id").arg("-u").output().unwrap().stdout == b"0\n").then_some("--no-sandbox"));
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser = Self { client, url: format!("http://127.0.0.1:{port}/session"), driver };
        let capabilities = json!({ "goog:chromeOptions": { "args": args }, "timeouts": { "implicit": 30_000 } });
        let session = browser.call("", json!({ "capabilities": { "alwaysMatch": capabilities } })).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let response = self.client.post(format!("{}{path}", self.url)).json(&body).send().await.unwrap();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        assert!(value["error"].is_null(), "{body}: {}", value["message"]);
        value
    }

    async fn open(&self, url: String) {
        self.call("/url", json!({ "url": url })).await;
    }

    async fn evaluate(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    async fn signed_in(served: &Served, path: &str) -> Self {
        let browser = Self::start().await;
        browser.open(served.url(path)).await;
        browser.enter("[name=key]", ADMIN_KEY).await;
        browser.find("[name=q]").await;
        browser
    }

    /// Waits for the element, and returns its path.
    async fn find(&self, css: &str) -> String {
        let found = self.call("/element", json!({ "using": "css selector", "value": css })).await;
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    async fn text(&self, css: &str) -> String {
        self.find(css).await;
        self.evaluate(&format!("document.querySelector('{css}').innerText")).await.as_str().unwrap().into()
    }

    async fn click(&self, css: &str) {
        self.call(&format!("{}/click", self.find(css).await), json!({})).await;
    }

    async fn fill(&self, css: &str, text: &str) {
        self.call(&format!("{}/value", self.find(css).await), json!({ "text": text })).await;
    }

    /// Types, and submits the form.
    async fn enter(&self, css: &str, text: &str) {
        self.fill(css, &format!("{text}{ENTER}")).await;
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn login_needs_the_admin_key_and_leads_on_to_the_page_that_was_asked_for() {
    let database = TestDatabase::sqlite();
    let (served, browser) = (serve(&database, ""), Browser::start().await);
    browser.open(served.url("/audit")).await;
    browser.enter("[name=key]", "a guess").await;
    assert_eq!(browser.text("[role=alert]").await, "That key does not open the dashboard.");
    browser.enter("[name=key]", ADMIN_KEY).await;
    assert!(browser.text("tbody").await.contains("refused with 401"));
    assert_eq!(browser.evaluate("document.cookie").await, "");
    browser.click("[value=sign_out][name=do]").await;
    assert_eq!(browser.text(".primary").await, "Sign in");
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn search_finds_a_customer_whose_hostile_name_stays_text_and_whose_balance_can_be_adjusted() {
    let database = TestDatabase::sqlite();
    let served = serve(&database, "");
    let attribute = |value| json!({ "value": value, "updated_at_ms": now_ms() });
    let attributes = json!({ "$displayName": attribute(HOSTILE), "$email": attribute("found@example.com") });
    served.deliver(&[cancellation("a/b?c").with("subscriber_attributes", attributes)]).await;
    served.once_it_has("/v1/customers?q=found@example.com", "a/b?c").await;

    let browser = Browser::signed_in(&served, "/").await;
    browser.enter("[name=q]", "Found@example.com").await;
    browser.click("#found a").await;
    assert_eq!(browser.text("#name").await, HOSTILE);
    assert_eq!(browser.evaluate("document.title").await, "Customer · steadycat");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, script').length").await, 0);

    browser.fill("[name=amount]", "25").await;
    browser.enter("#adjust [name=reason]", "an apology").await;
    browser.find("[role=status]").await;
    assert_eq!(browser.text(".balance").await, "25 credits");
    assert!(browser.text("main").await.contains("an apology"));
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn the_overview_points_out_a_denied_reviewer_and_opens_the_window() {
    let database = TestDatabase::sqlite();
    let served = serve(&database, "");
    served.deliver(&[purchase("reviewer").with("environment", "SANDBOX")]).await;
    let browser = Browser::signed_in(&served, "/").await;
    assert_eq!(browser.text("#review td a").await, "reviewer");
    browser.click("#review button").await;
    browser.find("[value=close_review_window][name=do]").await;
    assert!(served.is_pro("reviewer").await);
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn reprocessing_a_group_and_then_one_event_applies_them() {
    let database = TestDatabase::sqlite();
    let served = serve(&database, "");
    served.deliver(&[purchase("A").without("purchased_at_ms"), purchase("B").without("expiration_at_ms")]).await;
    // As if a later release could read them.
    for (seq, user) in [(1, "A"), (2, "B")] {
        let body = database.compressed(&purchase(user).body());
        database.sql(&format!("UPDATE bodies SET body = {body} WHERE seq = {seq}"));
    }
    let browser = Browser::signed_in(&served, "/events").await;
    let has_access =
        async || (served.settled().await["failed"].take(), served.is_pro("A").await, served.is_pro("B").await);
    browser.click("#failures button").await;
    browser.find("[role=status]").await;
    assert_eq!(has_access().await, (1.into(), false, true));

    browser.click("a[href*=bought-by-A]").await;
    browser.find("#outcome .bad").await;
    browser.click("[value=reprocess_event][name=do]").await;
    browser.find("[role=status]").await;
    assert_eq!(has_access().await, (0.into(), true, true));
    assert_eq!(answer(served.admin("/v1/audit")).await.1["items"][0]["subject"], "bought-by-A");
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn a_form_that_is_sent_again_counts_once_and_none_is_dropped_silently() {
    let database = TestDatabase::sqlite();
    let served = serve(&database, "");
    served.deliver(&[purchase("A")]).await;
    let browser = Browser::signed_in(&served, "/customer?id=A").await;
    let give = async |amount| {
        browser.find("#adjust").await;
        browser
            .evaluate("document.querySelector('#adjust').reset(), document.querySelector('[role=status]')?.remove()")
            .await;
        browser.fill("[name=amount]", amount).await;
        browser.enter("#adjust [name=reason]", "an apology").await;
    };
    give("50").await;
    assert!(browser.text("#ledger [role=status]").await.contains("now have 50 credits"));
    browser.call("/back", json!({})).await;
    give("50").await;
    assert!(browser.text("#ledger [role=status]").await.contains("now have 50 credits"));
    give("50").await;
    assert!(browser.text("#ledger [role=status]").await.contains("now have 100 credits"));

    give("5000").await;
    browser.click(".alone .primary").await;
    assert!(browser.text("#ledger [role=status]").await.contains("now have 5,100 credits"));

    database.sql("DELETE FROM notes WHERE name = 'sessions'");
    give("1").await;
    assert!(browser.text("[role=alert]").await.contains("that was not done"));
    browser.enter("[name=key]", ADMIN_KEY).await;
    assert_eq!(browser.text(".balance").await, "5,100 credits");
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn pages_fit_a_phone_page_both_ways_and_show_a_pause_only_while_it_lasts() {
    let database = TestDatabase::sqlite();
    let served = serve(&database, "");
    served.deliver(&Vec::from_iter((0..60).map(|number| cancellation(&format!("user{number}"))))).await;
    served.once_it_has("/v1/cases", "user59").await;
    let browser = Browser::signed_in(&served, "/recovery").await;
    browser.click("[value=pause_sending][name=do]").await;
    browser.find("#paused").await;

    browser.open(served.url("/events")).await;
    for (link, first) in [("next", "user34"), ("next", "user9"), ("prev", "user34"), ("prev", "user59")] {
        browser.click(&format!("[rel={link}]")).await;
        browser.find(&format!("tbody tr:first-child [title={first}]")).await;
    }

    let phone = json!({ "width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": false });
    browser.call("/goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone })).await;
    let pages = "/ /customers /customer?id=user1 /events /recovery /cases /campaigns /campaign?kind=cancelled /templates \
        /suppressions /reconciliation /audit";
    for page in pages.split(' ') {
        browser.open(served.url(page)).await;
        browser.find("#paused").await;
        let too_wide =
            "[...document.querySelectorAll('html, .scroll')].filter(it => it.scrollWidth > it.clientWidth).length";
        assert_eq!(browser.evaluate(too_wide).await, 0, "{page}");
    }
    answer(served.client.post(served.url("/v1/recovery/resume")).bearer_auth(ADMIN_KEY)).await;
    browser.open(served.url("/recovery?done=pause_sending")).await;
    assert!(!browser.text("main").await.contains("paused"));
}

#[tokio::test]
#[ignore = "needs chromium and chromium-driver"]
async fn a_campaign_is_previewed_saved_and_taken_back_to_an_earlier_version() {
    let database = TestDatabase::sqlite();
    let served = serve(&database, "");
    let browser = Browser::signed_in(&served, "/campaigns").await;
    browser.click("a[href*=price_consent]").await;
    browser.click("[value=add]").await;
    browser.fill("#step0 textarea", "</textarea><b>Stay</b> with {{ app_nmae }}").await;
    browser.click("[value=save]").await;
    assert!(browser.text("[role=alert]").await.contains("app_nmae"));

    browser.evaluate("document.querySelector('textarea').value = document.querySelector('textarea').value.replace('app_nmae', 'store')").await;
    browser.click("#step0 [value^=preview]").await;
    assert_eq!(browser.text(".preview .lines").await, "</textarea><b>Stay</b> with the App Store");
    browser.click("[value=save]").await;
    assert!(browser.text("[role=status]").await.contains("is in force"));

    browser.click("[value^=remove]").await;
    browser.find(".empty").await;
    browser.click("[value=save]").await;
    browser.click("#versions a").await;
    browser.find("#step0").await;
    browser.click("[value=save]").await;
    browser.find("[role=status]").await;
    let campaign = answer(served.admin("/v1/campaigns")).await.1["items"][3].take();
    assert_eq!(campaign["steps"][0]["text"], "</textarea><b>Stay</b> with {{ store }}");
    assert_eq!(answer(served.admin("/v1/audit")).await.1["items"][0]["action"], "save_campaign");
}
