//! Grades how well a container is contained, from a description of it. No I/O.
//!
//! Each source of descriptions fills in a [`Subject`]. What a source cannot tell is unknown, and
//! scores nothing.

mod checks;
mod compose;
pub mod container;
mod kubernetes;
mod mounts;
mod subject;
mod tree;

use self::subject::Finding;
pub use self::subject::{Subject, Verdict};
use self::tree::Node;
use crate::model::{Fault, decode, yaml};
use crate::runtime::kubernetes::PodInspection;

/// Grades the containers of a Compose file, or of Kubernetes manifests.
pub fn file(bytes: &[u8]) -> Result<Vec<Subject>, Fault> {
    let text = decode(bytes)?;
    let documents: Vec<Node> =
        yaml::parse_all(&text).map_err(|fault| explain_if_template(fault, &text))?;
    match &documents[..] {
        [only] if only.get("services").is_some() && only.get("kind").is_none() => {
            compose::subjects(only)
        }
        all => kubernetes::subjects(all, None),
    }
}

/// Grades the running containers of one of agentlab's pods, whose network has been looked at.
pub fn running_pod(inspection: &PodInspection) -> Result<Vec<Subject>, Fault> {
    let network = match &inspection.isolation_error {
        Some(cause) => Finding::fail(cause, None),
        None => Finding::pass("from inside, it has only a loopback", None),
    };
    let documents: Vec<Node> = yaml::parse_all(&inspection.manifest)?;
    kubernetes::subjects(&documents, Some(&network))
}

/// A syntax error on a line with `{{` most likely comes from an unrendered Helm chart.
fn explain_if_template(fault: Fault, text: &str) -> Fault {
    let line = text.lines().nth(fault.line - 1).unwrap_or_default();
    if !line.contains("{{") {
        return fault;
    }
    Fault::new(
        fault.line,
        "this is a template; render it first, as in `helm template . | agentlab scan -`",
    )
}
