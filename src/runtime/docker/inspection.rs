//! Asks the engine all that `scan` needs to know of a container.

use anyhow::Result;
use bollard::models::ContainerInspectResponse;
use bollard::query_parameters::TopOptionsBuilder;

use super::limits::{self, Limit};
use super::{DockerEngine, Product, unless_missing};

/// The capabilities that Podman gives a container unless they are dropped.
const PODMAN_CAPABILITIES: [&str; 11] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

pub struct Inspection {
    pub container: ContainerInspectResponse,
    /// The lowest uid of its processes, if it is running.
    pub uid: Option<String>,
    /// Its networks that are not internal.
    pub open_networks: Vec<String>,
    /// The host's paths that its named volumes stand for.
    pub devices: Vec<String>,
    pub engine_has_seccomp: bool,
    /// Under cgroup v1, the engine shares the host's cgroup namespace with every container.
    pub has_cgroup_namespaces: bool,
    /// Where the engine listens, which may not be the usual place.
    pub socket: Option<String>,
}

impl DockerEngine {
    /// Returns `None` if there is no such container.
    pub async fn inspection(&self, name: &str) -> Result<Option<Inspection>> {
        let Some(mut container) = self.inspect(name).await? else {
            return Ok(None);
        };
        if self.product == Product::Podman {
            name_dropped_capabilities_as_docker_does(&mut container);
        }
        let open_networks = self.open_networks(&container).await?;
        let uid = self.lowest_uid(name).await;
        let devices = self.volume_devices(&container).await?;
        let info = self.client.info().await?;
        let unenforced = limits::unenforced(self, &info).await?;
        if let Some(host) = &mut container.host_config {
            // A container's description can have a limit that the engine is not enforcing.
            if unenforced.contains(&Limit::Memory) {
                host.memory = None;
            }
            if unenforced.contains(&Limit::Pids) {
                host.pids_limit = None;
            }
        }
        let options = info.security_options.unwrap_or_default();
        let is_seccomp =
            |option: &String| option.starts_with("name=seccomp") && !option.ends_with("unconfined");
        Ok(Some(Inspection {
            container,
            uid: uid.map(|uid| uid.to_string()),
            open_networks,
            devices,
            has_cgroup_namespaces: options.iter().any(|option| option == "name=cgroupns"),
            engine_has_seccomp: options.iter().any(is_seccomp),
            socket: self
                .machine
                .address
                .strip_prefix("unix://")
                .map(String::from),
        }))
    }

    async fn open_networks(&self, container: &ContainerInspectResponse) -> Result<Vec<String>> {
        let settings = container.network_settings.as_ref();
        let Some(networks) = settings.and_then(|settings| settings.networks.as_ref()) else {
            return Ok(Vec::new());
        };
        let mut open = Vec::new();
        // Podman has no network `none` to ask about.
        for name in networks.keys().filter(|name| *name != "none") {
            let network = unless_missing(self.client.inspect_network(name, None).await)?;
            let is_closed = network.is_some_and(|network| {
                network.internal == Some(true) || network.driver.as_deref() == Some("null")
            });
            if !is_closed {
                open.push(name.clone());
            }
        }
        Ok(open)
    }

    async fn lowest_uid(&self, name: &str) -> Option<u32> {
        let options = TopOptionsBuilder::new().ps_args("-o pid,euid").build();
        let top = self.client.top_processes(name, Some(options)).await.ok()?;
        top.processes?
            .iter()
            .filter_map(|columns| columns.get(1)?.parse().ok())
            .min()
    }

    async fn volume_devices(&self, container: &ContainerInspectResponse) -> Result<Vec<String>> {
        let mut devices = Vec::new();
        for mount in container.mounts.iter().flatten() {
            let name = mount.name.as_deref().unwrap_or_default();
            if name.is_empty() {
                continue;
            }
            let mut volume = self.client.inspect_volume(name).await?;
            if let Some(device) = volume.options.remove("device")
                && device.starts_with('/')
            {
                devices.push(device);
            }
        }
        Ok(devices)
    }
}

/// Podman reports `--cap-drop ALL` as a list of its default capabilities.
fn name_dropped_capabilities_as_docker_does(container: &mut ContainerInspectResponse) {
    let Some(host) = &mut container.host_config else {
        return;
    };
    let dropped = host.cap_drop.get_or_insert_default();
    let is_dropped = |capability: &&str| {
        let mut names = dropped.iter();
        names.any(|name| name.trim_start_matches("CAP_") == *capability)
    };
    if PODMAN_CAPABILITIES.iter().all(is_dropped) {
        *dropped = vec!["ALL".into()];
    }
}
