//! The routes under `/api`, each a line that joins a request to an operation of [`crate::manage::admin`].

mod clients;
mod cluster;
mod messages;
mod node;
mod settings;
mod topology;
mod users;

use axum::extract::Path;

use super::Routes;

type One = Path<String>;
type Two = Path<(String, String)>;
type Three = Path<(String, String, String)>;
/// The last segment of a route that is also served without it.
type Scope = Option<One>;

pub fn routes() -> Routes {
    [
        clients::routes(),
        cluster::routes(),
        messages::routes(),
        node::routes(),
        settings::routes(),
        topology::routes(),
        users::routes(),
    ]
    .into_iter()
    .fold(Routes::new(), Routes::merge)
}

fn scope(scope: &Scope) -> Option<&str> {
    scope.as_ref().map(|Path(name)| name.as_str())
}

/// The default exchange has no name, so paths call it `amq.default`.
fn exchange(name: &str) -> &str {
    if name == "amq.default" { "" } else { name }
}
