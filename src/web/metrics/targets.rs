//! What each target has, as metrics.

use anyhow::Result;
use prometheus::GaugeVec;

use super::{Metrics, options};
use crate::app::board::targets::{Drift, Health};
use crate::web::context::RequestContext;

pub fn add_targets(metrics: &Metrics, context: &RequestContext) -> Result<()> {
    let help = "1, with the approval whose files the target last got with success.";
    let deployed = GaugeVec::new(options("target_deployed_info", help), &["target", "commit"])?;
    metrics.registry.register(Box::new(deployed.clone()))?;
    let help = "Approvals since then that have changed what it deploys.";
    let behind = metrics.gauges("target_behind", "target", help)?;
    let help = "1 if its `verify` passes, and 0 if it fails or has given no answer.";
    let healthy = metrics.gauges("target_healthy", "target", help)?;
    let help = "1 if its `drift` has found a difference. It is absent while that is not known.";
    let drifted = metrics.gauges("target_drifted", "target", help)?;

    for status in context.board.target_statuses(&context.control.repo)? {
        let name: &str = status.history.name;
        if let Some(commit) = status.deployed {
            deployed
                .with_label_values(&[name, &commit.to_string()])
                .set(1.0);
        }
        behind.with_label_values(&[name]).set(status.behind as f64);
        if status.health == Some(Health::Healthy) || status.health_found.is_some() {
            healthy
                .with_label_values(&[name])
                .set(f64::from(status.health == Some(Health::Healthy)));
        }
        if let Some(drift) = status.drift.filter(|drift| *drift != Drift::Unknown) {
            drifted
                .with_label_values(&[name])
                .set(f64::from(drift == Drift::Drifted));
        }
    }
    let awaited = context.board.awaited_endorsements().len();
    let help = "Approvals that more people must sign.";
    metrics
        .gauge("endorsements_awaited", help)?
        .set(awaited as f64);
    Ok(())
}
