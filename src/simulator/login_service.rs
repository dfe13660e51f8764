//! A web service for the HTTP backend, on a host that no fault reaches. It allows everything, after a random time.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use hyper::Response;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::run::{Simulation, span};
use crate::sys::clock::sleep;
use crate::sys::simulated::Host;

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 1);
const PORT: u16 = 80;
/// The broker does not have this user, so each of their requests can have to wait for the service.
pub const OUTSIDE_USER: &str = "outsider";

pub fn settings() -> impl Iterator<Item = (&'static str, String)> {
    let urls = ["auth_http_user_url", "auth_http_vhost_url", "auth_http_resource_url", "auth_http_topic_url"];
    let others = [("auth_backends", "internal,http"), ("auth_cache_ttl", "1s"), ("auth_timeout", "1m")];
    let urls = urls.map(|name| (name, format!("http://{ADDRESS}:{PORT}/")));
    urls.into_iter().chain(others.map(|(name, value)| (name, value.into())))
}

pub fn start(simulation: &Arc<Simulation>) {
    let host = Host::new(simulation.world.clone(), ADDRESS, None);
    let (main, service) = (host.clone(), serve(simulation.clone()));
    host.spawn("main", move || main.run_runtime(service)).expect("the simulation can start a thread");
}

async fn serve(simulation: Arc<Simulation>) {
    let listener = crate::sys::net::bind((ADDRESS, PORT).into()).expect("the host has no other listener");
    while let Ok((stream, _)) = listener.accept().await {
        let simulation = simulation.clone();
        let allow = service_fn(move |_| {
            let delay = span(&mut simulation.new_random(), 0..150);
            async move {
                sleep(delay).await;
                Ok::<_, Infallible>(Response::new(String::from("allow")))
            }
        });
        tokio::spawn(http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), allow));
    }
}
