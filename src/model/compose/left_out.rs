//! Why a service does not get something that it asks for.

use std::fmt;

use super::node::Node;
use super::source::Source;
use super::{Place, Service};
use crate::base::text;

const WEAKENING_KEYS: &str = "cap_add cgroup cgroup_parent device_cgroup_rules devices gpus ipc \
    isolation network_mode pid privileged runtime security_opt sysctls use_api_socket userns_mode \
    uts volumes_from build.entitlements build.network build.privileged build.secrets build.ssh";

const LIMIT_KEYS: &str = "blkio_config cpu_count cpu_percent cpu_period cpu_quota cpu_rt_period \
    cpu_rt_runtime cpu_shares cpus cpuset deploy mem_limit mem_reservation mem_swappiness \
    memswap_limit oom_kill_disable oom_score_adj pids_limit shm_size storage_opt ulimits";

/// The rest of the keys that the Compose specification gives a service.
const OTHER_KEYS: &str = "annotations attach build cap_drop command configs container_name \
    credential_spec depends_on develop dns dns_opt dns_search domainname entrypoint env_file \
    environment expose extends external_links extra_hosts group_add healthcheck hostname image \
    init label_file labels links logging mac_address models networks platform ports post_start \
    pre_start pre_stop profiles provider pull_policy pull_refresh_after read_only restart scale \
    secrets stdin_open stop_grace_period stop_signal tmpfs tty user volumes working_dir \
    build.additional_contexts build.args build.cache_from build.cache_to build.context \
    build.dockerfile build.dockerfile_inline build.extra_hosts build.isolation build.labels \
    build.no_cache build.no_cache_filter build.platforms build.provenance build.pull build.sbom \
    build.shm_size build.tags build.target build.ulimits healthcheck.disable healthcheck.interval \
    healthcheck.retries healthcheck.start_interval healthcheck.start_period healthcheck.test \
    healthcheck.timeout";

/// Under these keys, a variable that is empty for lack of a value changes what the service does.
const KEYS_WITH_VARIABLES: &str = "build command entrypoint environment healthcheck user";

#[derive(Debug, Clone, PartialEq)]
pub struct LeftOut {
    pub cause: Cause,
    pub place: Place,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    Weakens,
    Limit,
    /// It is a path or a socket outside the repo.
    OfTheHost,
    NotCommitted,
    /// The main service asks for a program, a folder or a mount.
    WorkspaceHasItsOwn,
    /// A variable has neither a value nor a default.
    UnsetVariable,
    Unsupported,
    /// It may be a key of a newer Compose.
    UnknownKey,
    /// This holds the key that was probably meant.
    Misspelt(&'static str),
}

impl Service {
    pub fn leave_out(&mut self, what: impl Into<String>, cause: Cause, place: Place) {
        self.left_out.insert(what.into(), LeftOut { cause, place });
    }

    /// For a key that is not read, such as `cap_add` or `build.ssh`.
    pub(super) fn leave_out_key(&mut self, key: &str, place: Place) {
        self.leave_out(key, Cause::of_key(key), place);
    }

    pub(super) fn leave_out_unset_variables(&mut self, source: Source<'_>, key: &str, node: &Node) {
        if !KEYS_WITH_VARIABLES.split(' ').any(|known| known == key) {
            return;
        }
        let mut unset = source.unset_variables(node);
        if key == "environment" {
            // This file's values replace those of an earlier one.
            for name in source.assignments(node).unwrap_or_default().keys() {
                self.left_out.remove(&format!("{key} ${name}"));
            }
            unset.extend(source.unset_bare_names(node));
        }
        for (name, line) in unset {
            let path = source.path.clone();
            let place = Place { path, line };
            self.leave_out(format!("{key} ${name}"), Cause::UnsetVariable, place);
        }
    }
}

impl Cause {
    fn of_key(key: &str) -> Self {
        for (keys, cause) in [
            (WEAKENING_KEYS, Self::Weakens),
            (LIMIT_KEYS, Self::Limit),
            (OTHER_KEYS, Self::Unsupported),
        ] {
            if keys.split(' ').any(|known| known == key) {
                return cause;
            }
        }
        let (section, name) = split_section(key);
        let mut siblings = Vec::new();
        for keys in [WEAKENING_KEYS, LIMIT_KEYS, OTHER_KEYS] {
            for (known_section, known_name) in keys.split(' ').map(split_section) {
                if known_section == section {
                    siblings.push(known_name);
                }
            }
        }
        text::slip_for(name, siblings).map_or(Self::UnknownKey, Self::Misspelt)
    }
}

fn split_section(key: &str) -> (&str, &str) {
    key.split_once('.').unwrap_or(("", key))
}

impl fmt::Display for Cause {
    /// The rest of a sentence that begins with the key.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let because = match self {
            Self::Misspelt(meant) => {
                return write!(formatter, "is not a key; did you mean `{meant}`?");
            }
            Self::UnsetVariable => {
                return formatter.write_str(
                    "has no value, because the host's environment is never read; write \
                     ${NAME:-default}, or commit a `.env` beside the first Compose file",
                );
            }
            Self::Weakens => "it would weaken the container; what needs it will not work",
            Self::Limit => "agentlab sets the limits; change them under `workspace` in its config",
            Self::OfTheHost => "a container gets nothing of the host's; name a path in the repo",
            Self::NotCommitted => "it is not a file of the commit; if tests need it, commit one",
            Self::WorkspaceHasItsOwn => {
                "a workspace has agentlab's own program and mounts, and keeps its own caches"
            }
            Self::Unsupported => "agentlab does not support it",
            Self::UnknownKey => {
                "Compose has no such key there; check its spelling and its indentation"
            }
        };
        write!(formatter, "is left out, because {because}")
    }
}
