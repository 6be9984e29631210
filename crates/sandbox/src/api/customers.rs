//! Customers, their aliases and attributes, and promotional grants.

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Answer, Call, ok};
use super::catalogue::{entitlement_id, lookup_key};
use super::encode;
use super::error::ApiError;
use super::page::{Item, unknown_cursor};
use crate::world::{COUNTRY, Customer, Purchase};
use crate::{Access, Action, ActionError, Environment};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewAttribute {
    name: String,
    value: Option<String>,
}

pub(super) fn list(call: &mut Call) -> Answer {
    let item = |customer: &Customer| (customer.profile.original_id().to_owned(), summary(call, customer));
    let search = call.request.param("search");
    if let Some(customer) = search.and_then(|id| call.world.customer(id)) {
        return call.page([item(customer)]);
    }
    let customers = call.world.customers_after(call.request.param("starting_after")).ok_or_else(unknown_cursor)?;
    call.page_from(customers.filter(|customer| search.is_none_or(|text| is_found_by(customer, text))).map(item))
}

pub(super) fn get(call: &mut Call) -> Answer {
    ok(detail(call, call.customer()?, call.request.expands("attributes")?))
}

pub(super) fn create(call: &mut Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        id: String,
        #[serde(default)]
        attributes: Vec<NewAttribute>,
    }
    let Body { id, attributes } = call.request.json()?;
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(ApiError::parameter("id", "id must match ^[0-9a-zA-Z_-]*$"));
    }
    if call.world.customer(&id).is_some() {
        return Err(ApiError::CustomerExists);
    }
    call.world.create_customer(&id)?;
    store_attributes(call, &id, attributes)?;
    Ok((StatusCode::CREATED, detail(call, call.world.customer(&id).ok_or(ApiError::Missing("customer"))?, true)))
}

pub(super) fn delete(call: &mut Call) -> Answer {
    call.world.delete_customer(&call.request.id)?;
    ok(json!({ "object": "customer", "id": call.request.id, "deleted_at": call.world.now().as_millisecond() }))
}

pub(super) fn list_active_entitlements(call: &mut Call) -> Answer {
    call.page(active_entitlements(call.customer()?))
}

pub(super) fn list_aliases(call: &mut Call) -> Answer {
    call.page(call.customer()?.profile.aliases.iter().map(|alias| {
        let (id, created_at) = (alias.id.to_string(), alias.created_at.as_millisecond());
        (id.clone(), json!({ "object": "customer.alias", "id": id, "created_at": created_at }))
    }))
}

pub(super) fn list_attributes(call: &mut Call) -> Answer {
    call.page(attributes(call.customer()?))
}

pub(super) fn set_attributes(call: &mut Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        attributes: Vec<NewAttribute>,
    }
    let (request, Body { attributes: new }) = (call.request, call.request.json()?);
    call.customer()?;
    store_attributes(call, &request.id, new)?;
    ok(call.embedded(&format!("/customers/{}/attributes", encode(&request.id)), attributes(call.customer()?)))
}

pub(super) fn grant(call: &mut Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        entitlement_id: String,
        #[serde(with = "jiff::fmt::serde::timestamp::millisecond::required")]
        expires_at: Timestamp,
    }
    let Body { entitlement_id, expires_at } = call.request.json()?;
    let entitlement = lookup_key(call, &entitlement_id)?.to_owned();
    match call.world.grant_until(&call.request.id, &entitlement, expires_at) {
        Ok(()) | Err(ActionError::AlreadyGranted(_)) => {
            Ok((StatusCode::CREATED, detail(call, call.customer()?, false)))
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) fn revoke(call: &mut Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        entitlement_id: String,
    }
    let Body { entitlement_id } = call.request.json()?;
    let entitlement = lookup_key(call, &entitlement_id)?.to_owned();
    call.customer()?;
    call.world.apply(&call.request.id, &Action::Revoke { entitlement })?;
    ok(detail(call, call.customer()?, false))
}

fn store_attributes(call: &mut Call, user: &str, attributes: Vec<NewAttribute>) -> Result<(), ActionError> {
    attributes.into_iter().try_for_each(|NewAttribute { name, value }| {
        call.world.apply(user, &Action::SetAttribute { name, value: value.unwrap_or_default() }).map(drop)
    })
}

fn is_found_by(customer: &Customer, text: &str) -> bool {
    let mut periods = customer.purchases.iter().flat_map(|purchase| &purchase.periods);
    customer.profile.attributes.iter().any(|attribute| attribute.name == "$email" && attribute.value == text)
        || periods.any(|period| period.transaction.api_id() == text)
}

fn summary(call: &Call, customer: &Customer) -> Value {
    json!({
        "object": "customer",
        "id": customer.profile.original_id(),
        "project_id": call.config.project_id,
        "first_seen_at": customer.profile.first_seen().as_millisecond(),
        "last_seen_at": customer.changed_at.as_millisecond(),
        "last_seen_app_version": null,
        "last_seen_country": COUNTRY,
        "last_seen_platform": null,
        "last_seen_platform_version": null,
        "experiment": null,
    })
}

fn detail(call: &Call, customer: &Customer, with_attributes: bool) -> Value {
    let path = |list: &str| format!("/customers/{}/{list}", encode(customer.profile.original_id()));
    let mut object = summary(call, customer);
    object["active_entitlements"] = call.embedded(&path("active_entitlements"), active_entitlements(customer));
    if with_attributes {
        object["attributes"] = call.embedded(&path("attributes"), attributes(customer));
    }
    object
}

/// Of both environments, with nothing to tell them apart. Only this list shows temporary grants.
fn active_entitlements(customer: &Customer) -> impl Iterator<Item = Item> {
    let is_shown = |purchase: &Purchase| {
        let in_production = purchase.environment() == Environment::Production;
        purchase.shows_access() && (in_production || !purchase.readings().active_entitlements_production_only)
    };
    let shown_access = |(key, purchase): (_, &Purchase)| {
        let mut access = Access::through(purchase);
        if purchase.readings().active_entitlements_without_grace {
            access.expires_at = purchase.latest().reported_expiry();
        }
        (key, access)
    };
    let mut entitlements = customer.longest_grantors(is_shown).into_iter().map(shown_access).collect();
    customer.add_temporary_access(&mut entitlements);
    entitlements.into_iter().map(|(key, access)| {
        let (id, expires_at) = (entitlement_id(key), access.expires_at.map(Timestamp::as_millisecond));
        (id.clone(), json!({ "object": "customer.active_entitlement", "entitlement_id": id, "expires_at": expires_at }))
    })
}

fn attributes(customer: &Customer) -> impl Iterator<Item = Item> {
    customer.profile.attributes.iter().map(|attribute| {
        let object = json!({
            "object": "customer.attribute",
            "name": attribute.name,
            "value": Some(&attribute.value).filter(|value| !value.is_empty()),
            "updated_at": attribute.updated_at.as_millisecond(),
        });
        (attribute.name.clone(), object)
    })
}
