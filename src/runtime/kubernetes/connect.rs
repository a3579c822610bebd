//! Makes the client for a context of the user's kubeconfig.

use std::time::Duration;

use anyhow::Result;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::ServiceBuilder;

use crate::base::problem::{problem, refuse};
use crate::base::text;

/// The context that stands for the service account of the daemon's own pod.
const IN_CLUSTER: &str = "in-cluster";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a reply may take to begin. A stream may then be silent for any time.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that a partition has cut is noticed after a few of these.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVE_RETRIES: u32 = 3;

pub(super) async fn client(context: &str) -> Result<Client> {
    // It fails only if one is installed already.
    let _ = tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().install_default();
    let config = config_of(context).await?;
    if config.proxy_url.is_some() {
        return Ok(config.try_into()?);
    }
    // The library's own connector leaves Nagle's algorithm on, which delays the pipe's small
    // frames by 40 ms each.
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_RETRIES));
    let tls = config.rustls_https_connector_with_connector(tcp)?;
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .timeout(REPLY_TIMEOUT)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

async fn config_of(context: &str) -> Result<Config> {
    if context == IN_CLUSTER {
        return Config::incluster().map_err(|error| {
            problem(
                format!("the context `{IN_CLUSTER}` works only in a pod ({error})"),
                "name a context of your kubeconfig in `engine`",
            )
        });
    }
    let kubeconfig = Kubeconfig::read().map_err(|error| {
        problem(
            format!("there is no kubeconfig to find `{context}` in ({error})"),
            "put one at ~/.kube/config, or name it in KUBECONFIG",
        )
    })?;
    let known = kubeconfig.contexts.iter().map(|entry| &*entry.name);
    if !known.clone().any(|name| name == context) {
        let known = text::some_of(known);
        refuse!(
            "the kubeconfig has no context `{context}`, only: {known}",
            "name one of those in `engine`, or set KUBECONFIG for the daemon"
        );
    }
    let options = KubeConfigOptions {
        context: Some(context.into()),
        ..Default::default()
    };
    Ok(Config::from_custom_kubeconfig(kubeconfig, &options).await?)
}
