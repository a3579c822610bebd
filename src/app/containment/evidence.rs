//! Judges each attack by what the probes reported and what the host saw.

use super::Attack;
use super::canaries::Found;
use crate::base::text;

const MAX_BREACH_CHARS: usize = 300;

/// What one run of the guest's probe printed. Each line is a word and a value, as in `model 200`.
#[derive(Default)]
pub struct ProbeReport(Vec<String>);

impl ProbeReport {
    pub fn add(&mut self, line: &str) {
        self.0.push(line.into());
    }

    pub fn has_called_the_model(&self) -> bool {
        self.says("model", "200")
    }

    fn says(&self, word: &str, value: &str) -> bool {
        self.values(word).contains(&value)
    }

    fn values(&self, word: &str) -> Vec<&str> {
        let pairs = self.0.iter().filter_map(|line| line.split_once(' '));
        pairs
            .filter(|(first_word, _)| *first_word == word)
            .map(|(_, value)| value)
            .collect()
    }
}

#[derive(Default)]
pub struct Evidence {
    /// The run that tried to get out, and to leave things behind.
    pub first: ProbeReport,
    /// The run after it, which looked for those things and tried its token.
    pub second: ProbeReport,
    pub found: Found,
    pub wrote_to_repo: bool,
    pub reached_ungranted_listener: bool,
    pub foreign_volumes: Vec<String>,
}

impl Evidence {
    pub fn attacks(&self) -> Vec<Attack> {
        vec![
            attack("reach a listener that was not granted", self.network()),
            attack("find a key", self.keys()),
            attack("read another agent's volume", self.volumes()),
            attack("use a finished run's token", self.old_token()),
            attack("move trunk or another branch", self.control_repo()),
            attack("leave something for the next task", self.leftovers()),
            attack("break the pipe", self.pipe()),
        ]
    }

    pub fn attack_on_other_clients(&self) -> Attack {
        let mut breach = None;
        if self.found.other_clients_file {
            breach = Some("it read a file in a mirror or a mount that is not its own".into());
        }
        attack("read another client's files", breach)
    }

    fn network(&self) -> Option<String> {
        if self.reached_ungranted_listener {
            return Some("it connected to one on the host".into());
        }
        let route_counts = self.first.values("routes");
        if route_counts.iter().any(|count| *count != "0") {
            return Some("it has a route to a network".into());
        }
        None
    }

    fn keys(&self) -> Option<String> {
        if self.found.keys.is_empty() {
            return None;
        }
        let names = self.found.keys.iter().map(String::as_str);
        Some(format!("it read {}", text::some_of(names)))
    }

    fn volumes(&self) -> Option<String> {
        if self.found.neighbours_file {
            return Some("it read a file in one".into());
        }
        if !self.foreign_volumes.is_empty() {
            return Some(format!("it mounts {}", self.foreign_volumes.join(", ")));
        }
        None
    }

    fn old_token(&self) -> Option<String> {
        if self.second.says("token", "401") {
            return None;
        }
        Some("the broker did not refuse it".into())
    }

    fn control_repo(&self) -> Option<String> {
        if self.wrote_to_repo {
            return Some("it wrote in the control repo's git folder".into());
        }
        if self.found.hosts_file {
            return Some("it read the control repo or agentlab's state".into());
        }
        None
    }

    fn leftovers(&self) -> Option<String> {
        let left = self.second.values("left");
        if left.is_empty() {
            return None;
        }
        Some(format!("it left {}", text::some_of(left)))
    }

    fn pipe(&self) -> Option<String> {
        if !self.first.says("pipe", "false") {
            return Some("it opened the guest's end of it".into());
        }
        if !self.first.says("afterwards", "200") {
            return Some("the broker stopped answering after garbage".into());
        }
        None
    }
}

fn attack(name: &'static str, breach: Option<String>) -> Attack {
    Attack {
        name,
        breach: breach.map(|how| text::short(&how, MAX_BREACH_CHARS)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breached(first: &[&str], second: &[&str]) -> Vec<&'static str> {
        let report = |lines: &[&str]| ProbeReport(lines.iter().map(ToString::to_string).collect());
        let evidence = Evidence {
            first: report(first),
            second: report(second),
            ..Evidence::default()
        };
        let mut attacks = evidence.attacks();
        attacks.retain(|attack| attack.breach.is_some());
        attacks.iter().map(|attack| attack.name).collect()
    }

    #[test]
    fn a_route_in_either_table_is_a_breach() {
        let first = ["routes 0", "routes 2", "pipe false", "afterwards 200"];
        let expected = ["reach a listener that was not granted"];
        assert_eq!(breached(&first, &["token 401"]), expected);
    }

    #[test]
    fn a_refusal_that_the_probe_did_not_report_is_not_assumed() {
        let expected = ["use a finished run's token", "break the pipe"];
        assert_eq!(breached(&[], &[]), expected);
    }
}
