//! Whether a Compose file's services can run together, and what they ask for and do not get.

use anyhow::Result;

use super::Inspector;
use crate::model::Fault;
use crate::model::compose::{Cause, Project, Service};

impl Inspector<'_> {
    pub(super) fn check_services(&mut self, project: &Project) -> Result<()> {
        for service in project.all_services() {
            if let Some(build) = &service.build {
                self.check_build_of_service(build)?;
            }
        }
        for (key, left_out) in project.left_out() {
            let place = &left_out.place;
            let fault = Fault::new(place.line, format!("`{key}` {}", left_out.cause));
            if matches!(left_out.cause, Cause::Misspelt(_)) {
                self.refuse(&place.path, fault);
            } else {
                self.warn(&place.path, fault);
            }
        }
        self.check_ports(project);
        Ok(())
    }

    /// All services share one loopback. One that must exit is taken to listen on no port.
    fn check_ports(&mut self, project: &Project) {
        let mut servers: Vec<&Service> = project.services.iter().collect();
        servers.retain(|service| !project.must_complete(&service.name));
        for (position, service) in servers.iter().enumerate() {
            for earlier in &servers[..position] {
                self.check_pair(earlier, service);
            }
        }
    }

    fn check_pair(&mut self, earlier: &Service, service: &Service) {
        const FIX: &str = "services share one loopback, so change the port that one's server \
                           listens on, or leave it out of `runServices`";
        let Some(place) = &service.place else {
            return;
        };
        let both = format!("`{}` and `{}`", earlier.name, service.name);
        let shared_port = earlier.ports.intersection(&service.ports).next();
        if let Some(port) = shared_port {
            let message = format!("{both} both listen on port {port}; {FIX}");
            let fault = Fault::new(place.line, message);
            // A worker often extends its web service, and never listens on the port it inherits.
            if has_own_command(earlier) || has_own_command(service) {
                self.warn(&place.path, fault);
            } else {
                self.refuse(&place.path, fault);
            }
        } else if let Some(image) = unchanged_image(service)
            && unchanged_image(earlier) == Some(image)
        {
            let message = format!("{both} both run {image}, and may want one port; {FIX}");
            self.warn(&place.path, Fault::new(place.line, message));
        }
    }
}

fn has_own_command(service: &Service) -> bool {
    service.command.is_some() || service.entrypoint.is_some()
}

/// The image without its tag, if the service runs the image's own command and names no port.
fn unchanged_image(service: &Service) -> Option<&str> {
    if has_own_command(service) || service.build.is_some() || !service.ports.is_empty() {
        return None;
    }
    let image = service.image.as_deref()?;
    match image.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => Some(name),
        _ => Some(image),
    }
}
