//! Templates, which escape all that they print, and the filters that they format with.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use itertools::Itertools;
use minijinja::value::Serde;
use minijinja::{Environment, State, Value, context};
use steadycat_core::Time;

use super::login::Operator;
use crate::app::Right;
use crate::problem::{Problem, ProblemKind};
use crate::routes::overview::ago;

macro_rules! files {
    ($($name:literal),*) => { [$((concat!($name, ".html"), include_str!(concat!("../../dashboard/", $name, ".html")))),*] };
}

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    for (name, source) in files![
        "again",
        "audit",
        "base",
        "campaign",
        "campaigns",
        "cases",
        "charts",
        "customer",
        "customers",
        "event",
        "events",
        "failure",
        "layout",
        "login",
        "overview",
        "parts",
        "reconciliation",
        "recovery",
        "suppressions",
        "templates"
    ] {
        templates.add_template(name, source).unwrap_or_else(|error| panic!("{error:#}"));
    }
    templates.add_filter("number", |number: f64| grouped(number));
    templates.add_filter("usd", |usd: f64| {
        if usd.abs() < 1000.0 { format!("${usd:.2}") } else { format!("${}", grouped(usd)) }.replace("$-", "−$")
    });
    templates.add_filter("with_labels", with_labels);
    templates.add_filter("log10", |number: f64| number.log10());
    templates.add_filter("words", |name: &str| name.replace('_', " ").to_lowercase());
    templates.add_filter("date", |time: &str, format: &str| timestamp(time).strftime(format).to_string());
    templates.add_filter("ago", |state: &State, time: &str| {
        let now = state.lookup("now").and_then(|now| now.as_i64()).unwrap_or_default();
        ago(Time::from_millis(now).since(Time::from_millis(timestamp(time).as_millisecond())))
    });
    templates.add_filter("indented_json", |text: &str| {
        serde_json::from_str::<serde_json::Value>(text).map_or_else(|_| text.to_owned(), |json| format!("{json:#}"))
    });
    templates
});

/// A problem, as a page.
pub(super) struct Failure(pub Problem);

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, title) = self.0.cause.describe();
        let title = match self.0.cause {
            ProblemKind::UnknownRoute => "There is no page at this address",
            ProblemKind::InvalidParameter => "This address is not right",
            ProblemKind::InvalidBody => "That was not done",
            ProblemKind::AdminKeyRequired => "Your role may not do this",
            _ => title,
        };
        let page = render("failure.html", context! { title, detail => self.0.detail });
        (StatusCode::from_u16(status).unwrap_or_default(), page).into_response()
    }
}

impl Operator {
    /// Adds what the layout needs to `content`.
    pub async fn page(&self, page: &str, content: Value) -> Result<Response, Failure> {
        let mut query = self.query::<BTreeMap<String, String>>()?.0;
        let (environment, done) = (self.environment()?.to_string(), query.remove("done"));
        query.remove("form");
        let paused = self.app.query(|engine| engine.recovery().is_paused()).await?;
        let here = format!("{}?{}", self.uri.path(), serde_urlencoded::to_string(&query).unwrap_or_default());
        let variables = context! {
            page, environment, done, here, paused,
            path => self.uri.path().to_owned(),
            query => Value::from(Serde(query)),
            csrf => self.csrf_token(),
            actor => self.actor.clone(),
            may => context! {
                investigate => self.caller.has(Right::Investigate),
                run_recovery => self.caller.has(Right::RunRecovery),
                administer => self.caller.has(Right::Administer),
            },
            banner => self.app.operations.banner.clone(),
            now => self.app.engine.now().millis(),
            ..content
        };
        Ok(render(&format!("{page}.html"), variables))
    }
}

pub(super) fn render(name: &str, variables: Value) -> Response {
    match TEMPLATES.get_template(name).and_then(|template| template.render(variables)) {
        Ok(page) => Html(page).into_response(),
        Err(error) => {
            tracing::error!(%error, "a page could not be rendered");
            (StatusCode::INTERNAL_SERVER_ERROR, "This page could not be rendered.").into_response()
        }
    }
}

/// Gives each cell of these rendered rows its column's heading, which a narrow screen shows beside it.
fn with_labels(rows: &str, headings: Vec<String>) -> Value {
    let label = |heading: &String| heading.replace('&', "&amp;").replace('"', "&quot;");
    let row = |row: &str| {
        let mut cells = row.split("<td");
        let start = cells.next().unwrap_or_default();
        let labels = headings.iter().map(label).chain(std::iter::repeat(String::new()));
        start.to_owned() + &cells.zip(labels).map(|(cell, label)| format!("<td data-label=\"{label}\"{cell}")).join("")
    };
    Value::from_safe_string(rows.split("<tr").map(row).join("<tr"))
}

fn timestamp(time: &str) -> jiff::Timestamp {
    time.parse().unwrap_or_default()
}

/// Rounded, with commas between the thousands.
fn grouped(number: f64) -> String {
    let digits = format!("{:.0}", number.abs());
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",");
    if number <= -0.5 { format!("-{groups}") } else { groups }
}
