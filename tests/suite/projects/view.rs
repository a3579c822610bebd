//! The one view of all clients' work, and the part of it that a viewer of one client gets.

mod filters;
mod limited_viewer;
mod overview;
mod review;

use crate::support::Lab;
use crate::support::client::Client;
use crate::support::lab::Daemon;

/// A program whose token is limited to one client.
fn viewer_of(lab: &Lab, daemon: &Daemon, client: &str) -> Client {
    let name = format!("{client}-viewer");
    let token = lab
        .run(&["access", "token", &name, "--client", client])
        .ok();
    Client {
        url: daemon.url(),
        host: "localhost".into(),
        authorization: format!("Bearer {token}"),
    }
}
