//! The names and labels of agentlab's objects.

use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::Cluster;
use crate::base::text;
use crate::runtime::Role;

const OWNER_LABEL: &str = "agentlab.repo";
const ROLE_LABEL: &str = "agentlab.role";
/// Holds agentlab's name for the object, which Kubernetes may not allow.
const NAME_ANNOTATION: &str = "agentlab.name";

/// The container that has the workspace or runs the job.
pub(super) const MAIN: &str = "main";
/// The container that removes the pod's network, and then exits.
pub(super) const PREPARE: &str = "prepare";

const MAX_READABLE_CHARS: usize = 120;

/// A name that Kubernetes allows. Two different names never give the same one.
pub(super) fn object_name(name: &str) -> String {
    let is_allowed = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '-');
    if name.chars().all(is_allowed) && !name.ends_with('-') && name.len() <= MAX_READABLE_CHARS {
        return name.into();
    }
    let mut readable = name.to_lowercase().replace(|other| !is_allowed(other), "-");
    readable.truncate(MAX_READABLE_CHARS);
    format!("{readable}x.{}", &text::digest([name])[..12])
}

pub(super) fn name_of(object: &impl ResourceExt) -> String {
    let name = object.annotations().get(NAME_ANNOTATION);
    name.cloned().unwrap_or_else(|| object.name_any())
}

pub(super) fn has_role(object: &impl ResourceExt, role: Role) -> bool {
    object.labels().get(ROLE_LABEL).map(String::as_str) == Some(role.label())
}

impl Cluster {
    pub(super) fn metadata(&self, name: &str, role: Role) -> Value {
        json!({
            "name": object_name(name),
            "labels": {
                "app.kubernetes.io/managed-by": "agentlab",
                OWNER_LABEL: self.owner,
                ROLE_LABEL: role.label(),
            },
            "annotations": {NAME_ANNOTATION: name},
        })
    }

    pub(super) fn selector(&self, role: Role) -> ListParams {
        let labels = format!("{OWNER_LABEL}={},{ROLE_LABEL}={}", self.owner, role.label());
        ListParams::default().labels(&labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_what_kubernetes_forbids_stay_apart() {
        let long = "a".repeat(300);
        let names = ["a-b", "a_b", "a.b", "A-b", "a-b-", &long, &long[1..]];
        let objects: std::collections::BTreeSet<String> = names.map(object_name).into();
        assert_eq!(objects.len(), names.len());
        let label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
        let allowed = regex::Regex::new(&format!(r"^{label}(\.{label})?$")).unwrap();
        for object in objects {
            assert!(allowed.is_match(&object) && object.len() < 253, "{object}");
        }
    }
}
