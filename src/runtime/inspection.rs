//! Asks the engine all that `scan` needs to know of a container.

use anyhow::Result;
use bollard::query_parameters::TopOptionsBuilder;

use super::Engine;
use super::engine::unless_missing;
use crate::app::scan::container::Inspection;

impl Engine {
    pub async fn inspection(&self, name: &str) -> Result<Option<Inspection>> {
        let Some(container) = self.inspect(name).await? else {
            return Ok(None);
        };
        let mut open_networks = Vec::new();
        for name in container
            .network_settings
            .iter()
            .flat_map(|settings| &settings.networks)
            .flat_map(|networks| networks.keys())
        {
            let network = unless_missing(self.docker.inspect_network(name, None).await)?;
            let is_closed = network.is_some_and(|network| {
                network.internal == Some(true) || network.driver.as_deref() == Some("null")
            });
            open_networks.extend((!is_closed).then(|| name.clone()));
        }
        let processes = self
            .docker
            .top_processes(
                name,
                Some(TopOptionsBuilder::new().ps_args("-o pid,euid").build()),
            )
            .await
            .ok();
        let uids = processes
            .and_then(|top| top.processes)
            .into_iter()
            .flatten()
            .filter_map(|process| process.get(1)?.parse::<u32>().ok());
        let mut devices = Vec::new();
        for volume in container
            .mounts
            .iter()
            .flatten()
            .filter_map(|mount| mount.name.as_ref())
            .filter(|name| !name.is_empty())
        {
            devices.extend(
                self.docker
                    .inspect_volume(volume)
                    .await?
                    .options
                    .remove("device")
                    .filter(|path| path.starts_with('/')),
            );
        }
        let options = self
            .docker
            .info()
            .await?
            .security_options
            .unwrap_or_default();
        Ok(Some(Inspection {
            container,
            uid: uids.min().map(|uid| uid.to_string()),
            open_networks,
            devices,
            has_cgroup_namespaces: options.iter().any(|option| option == "name=cgroupns"),
            engine_has_seccomp: options.iter().any(|option| {
                option.starts_with("name=seccomp") && !option.ends_with("unconfined")
            }),
            socket: self.address.strip_prefix("unix://").map(String::from),
        }))
    }
}
