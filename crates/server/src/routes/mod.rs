//! The routes, and the OpenAPI document that is generated from them.

pub mod audit;
pub mod campaigns;
pub mod case_list;
mod cases;
mod contacts;
mod customers;
pub mod events;
pub mod feed;
pub mod funnel;
pub mod grants;
mod health;
mod metrics;
pub mod overview;
pub mod previews;
pub mod reads;
pub mod reconciliation;
pub mod recovery;
pub mod review_window;
pub mod shapes;
mod status;
pub mod support;
pub mod suppressions;
pub mod tables;
pub mod uncredited;
pub mod unsubscribe;
pub mod wallets;
mod webhook;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use bytes::Bytes;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::wallets::{holds, statement, transactions};
use crate::app::App;
use crate::problem::ProblemBody;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "steadycat",
        description = "RevenueCat webhooks in, the right entitlements out, in any delivery order."
    ),
    components(schemas(ProblemBody))
)]
struct Document;

pub(crate) fn router(app: &Arc<App>) -> Router<Arc<App>> {
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(reads::sync_customer))
        .routes(routes!(transactions::create_transaction))
        .routes(routes!(transactions::reverse_transaction))
        .routes(routes!(holds::create_hold))
        .routes(routes!(holds::settle_hold))
        .routes(routes!(holds::release_hold))
        .routes(routes!(review_window::open_review_window, review_window::close_review_window))
        .routes(routes!(uncredited::credit_uncredited))
        .routes(routes!(feed::replay_endpoint))
        .routes(routes!(contacts::set_contact, contacts::change_contact, contacts::show_contact))
        .routes(routes!(grants::grant_access))
        .routes(routes!(grants::revoke_access))
        .routes(routes!(suppressions::suppress))
        .routes(routes!(campaigns::edit_campaign))
        .routes(routes!(previews::test_step))
        .routes(routes!(suppressions::lift_suppression))
        .routes(routes!(recovery::pause_sending))
        .routes(routes!(recovery::resume_sending))
        .routes(routes!(events::reprocess_event))
        .routes(routes!(events::reprocess_failed_events))
        .routes(routes!(support::erase_customer))
        .routes(routes!(cases::dismiss_message))
        .routes(routes!(case_list::export_cases))
        .routes(routes!(support::export_customers))
        // The routes above are audited unless the app's backend calls them.
        .route_layer(axum::middleware::from_fn_with_state(app.clone(), audit::record))
        .routes(routes!(webhook::receive_webhook))
        .routes(routes!(customers::show_customer))
        .routes(routes!(customers::check_entitlement))
        .routes(routes!(statement::show_wallet))
        .routes(routes!(statement::list_ledger))
        .routes(routes!(review_window::show_review_window))
        .routes(routes!(uncredited::list_uncredited))
        .routes(routes!(feed::list_changes))
        .routes(routes!(feed::list_endpoints))
        .routes(routes!(feed::list_dead_letters))
        .routes(routes!(tables::list_tables))
        .routes(routes!(cases::list_cases))
        .routes(routes!(cases::list_messages))
        .routes(routes!(unsubscribe::ask_to_unsubscribe, unsubscribe::unsubscribe))
        .routes(routes!(suppressions::list_suppressions))
        .routes(routes!(suppressions::receive_resend))
        .routes(routes!(suppressions::receive_postmark))
        .routes(routes!(campaigns::list_campaigns))
        .routes(routes!(campaigns::list_versions))
        .routes(routes!(previews::preview_step))
        .routes(routes!(recovery::show_recovery))
        .routes(routes!(reads::list_drift))
        .routes(routes!(status::show_status))
        .routes(routes!(events::list_events))
        .routes(routes!(events::show_event))
        .routes(routes!(events::list_failures))
        .routes(routes!(overview::show_overview))
        .routes(routes!(overview::list_alerts))
        .routes(routes!(support::find_customers))
        .routes(routes!(support::explain_customer))
        .routes(routes!(funnel::show_funnel))
        .routes(routes!(case_list::find_cases))
        .routes(routes!(previews::list_templates))
        .routes(routes!(previews::preview_email))
        .routes(routes!(reconciliation::show_reconciliation))
        .routes(routes!(audit::list_audit))
        .routes(routes!(metrics::show_metrics))
        .routes(routes!(health::check_health))
        .routes(routes!(health::check_readiness))
        .split_for_parts();
    let document = Bytes::from(complete(document).to_json().expect("the document is plain data"));
    router.route("/openapi.json", get(async move || ([(CONTENT_TYPE, "application/json")], document)))
}

/// Adds what every route has in common.
fn complete(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let components = document.components.get_or_insert_default();
    for key in ["api_key", "admin_key"] {
        components.add_security_scheme(key, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    }
    let problem = ResponseBuilder::new()
        .description("A problem; its `type` names the cause")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            for class in ["4XX", "5XX"] {
                operation.responses.responses.insert(class.into(), problem.clone().into());
            }
        }
    }
    document
}
