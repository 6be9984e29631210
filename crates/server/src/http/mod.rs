//! What the routes and the dashboard share: connections, and reading requests.

pub(crate) mod auth;
pub(crate) mod download;
pub(crate) mod extract;
pub(crate) mod listener;
mod room;
