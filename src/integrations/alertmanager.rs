//! Alertmanager's notifications. A group of alerts that fires asks for one task, however often the
//! notification is repeated.
//!
//! An episode is one stretch of firing. Its key in the inbox is `firing GROUP START`, where the
//! start is that of its oldest alert. Its end has the same key after the word `resolved`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::app::submit::alerts::Firing;
use crate::app::submit::requests::{Relayed, Request};
use crate::base::problem::refuse;
use crate::base::text;
use crate::store::Database;
use crate::store::mask::Mask;

/// With `send_resolved: false` no end is ever reported, so an episode is taken to end after this.
const MAX_EPISODE: SignedDuration = SignedDuration::from_hours(24);
const MAX_ALERTS: usize = 20;
const MAX_LABELS: usize = 20;
/// No further alert is quoted in a task once this much JSON has been.
const MAX_EXCERPT_BYTES: usize = 32 << 10;

type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    group_key: String,
    status: Status,
    alerts: Vec<Alert>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Alert {
    status: Status,
    labels: Labels,
    annotations: Option<Labels>,
    starts_at: Timestamp,
    ends_at: Option<Timestamp>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Firing,
    Resolved,
}

/// What came of a notification.
#[derive(Debug, PartialEq)]
pub enum Receipt {
    TaskRequested,
    AlreadyHasTask,
    ResolutionNoted,
    /// The group has resolved, but it never had a task.
    NoTask,
    /// The notification has no alert of its own status.
    Empty,
    /// It reports the end of an earlier episode than the latest.
    FiredAgainSince,
    /// It reports the start of an episode that has ended.
    ResolvedSince,
    OverHourlyLimit,
}

/// Puts the requests that notifications for one template make in the inbox.
pub struct Receiver<'a> {
    pub database: &'a Database,
    pub template: &'a str,
    pub max_tasks_per_hour: u32,
    pub mask: &'a Mask,
    pub now: Timestamp,
}

/// The latest episode of a group.
struct Episode {
    began: Timestamp,
    end_key: String,
}

impl Notification {
    pub fn parse(json: &[u8]) -> Result<Self> {
        match serde_json::from_slice(json) {
            Ok(notification) => Ok(notification),
            Err(error) => {
                let cause = text::short(&error.to_string(), 160);
                refuse!(Malformed, "this is not Alertmanager's JSON: {cause}")
            }
        }
    }
}

impl Receiver<'_> {
    pub fn receive(&self, notification: &Notification) -> Result<Receipt> {
        let alerts: Vec<&Alert> = notification
            .alerts
            .iter()
            .filter(|alert| alert.status == notification.status)
            .collect();
        let Some(since) = alerts.iter().map(|alert| alert.starts_at).min() else {
            return Ok(Receipt::Empty);
        };
        let digest = text::digest([self.template, &notification.group_key]);
        let group = &digest[..16];
        self.database.atomically(|| match notification.status {
            Status::Firing => self.receive_firing(group, &alerts, since),
            Status::Resolved => self.receive_resolved(group, &alerts),
        })
    }

    fn receive_firing(&self, group: &str, alerts: &[&Alert], since: Timestamp) -> Result<Receipt> {
        if let Some(episode) = self.latest_episode(group, Timestamp::MIN)? {
            let has_ended = self.database.has_received(&episode.end_key)?;
            if since <= episode.began && has_ended {
                return Ok(Receipt::ResolvedSince);
            }
            // A later start is no new episode by itself: the oldest alert may have resolved while
            // the rest fire on.
            let is_recent = self
                .latest_episode(group, self.now - MAX_EPISODE)?
                .is_some();
            if since <= episode.began || (is_recent && !has_ended) {
                return Ok(Receipt::AlreadyHasTask);
            }
        }
        if self.tasks_in_last_hour()? >= self.max_tasks_per_hour {
            return Ok(Receipt::OverHourlyLimit);
        }
        let name = alerts[0].labels.get("alertname").map_or("", String::as_str);
        let firing = Firing {
            template: self.template.to_owned(),
            group: group.to_owned(),
            name: text::short(&self.mask.apply(name), 100),
            alerts: excerpt(alerts, self.mask),
        };
        self.submit(&format!("firing {group} {since}"), Request::Alert(firing))?;
        Ok(Receipt::TaskRequested)
    }

    fn receive_resolved(&self, group: &str, alerts: &[&Alert]) -> Result<Receipt> {
        let Some(episode) = self.latest_episode(group, Timestamp::MIN)? else {
            return Ok(Receipt::NoTask);
        };
        let last_end = alerts.iter().filter_map(|alert| alert.ends_at).max();
        let at = last_end.unwrap_or(self.now);
        if at < episode.began {
            return Ok(Receipt::FiredAgainSince);
        }
        let group = group.to_owned();
        self.submit(&episode.end_key, Request::Resolved { group, at })?;
        Ok(Receipt::ResolutionNoted)
    }

    fn latest_episode(&self, group: &str, received_since: Timestamp) -> Result<Option<Episode>> {
        let prefix = format!("firing {group} ");
        let mut keys = self
            .database
            .received(&format!("{prefix}*"), received_since)?;
        let Some(key) = keys.pop() else {
            return Ok(None);
        };
        Ok(Some(Episode {
            began: key[prefix.len()..].parse()?,
            end_key: format!("resolved {key}"),
        }))
    }

    /// Counts the tasks that are committed or on their way, for any template.
    fn tasks_in_last_hour(&self) -> Result<u32> {
        let hour_ago = self.now - SignedDuration::from_hours(1);
        let mut tasks = 0;
        for key in self.database.received("firing *", hour_ago)? {
            let was_refused = matches!(self.database.outcome(&key)?, Some(Err(_)));
            if !was_refused {
                tasks += 1;
            }
        }
        Ok(tasks)
    }

    fn submit(&self, key: &str, request: Request) -> Result<()> {
        let relayed = Relayed {
            request,
            by: "Alertmanager".into(),
            reply_to: None,
            seen: None,
        };
        self.database.receive(key, &relayed, self.now)?;
        Ok(())
    }
}

/// The groups that began to fire recently, and whose end has not been reported.
pub fn firing_groups(database: &Database, now: Timestamp) -> Result<BTreeSet<String>> {
    let mut groups = BTreeSet::new();
    for key in database.received("firing *", now - MAX_EPISODE)? {
        if !database.has_received(&format!("resolved {key}"))? {
            groups.extend(key.split(' ').nth(1).map(String::from));
        }
    }
    Ok(groups)
}

/// Quotes the first few alerts, and says how many there are.
fn excerpt(alerts: &[&Alert], mask: &Mask) -> Value {
    let mut first = Vec::new();
    let mut bytes = 0;
    for alert in alerts.iter().take(MAX_ALERTS) {
        let annotations = alert.annotations.as_ref();
        let quoted = json!({
            "since": alert.starts_at,
            "labels": first_labels(&alert.labels, mask),
            "annotations": annotations.map(|annotations| first_labels(annotations, mask)),
        });
        bytes += quoted.to_string().len();
        first.push(quoted);
        if bytes >= MAX_EXCERPT_BYTES {
            break;
        }
    }
    json!({"firing": alerts.len(), "first": first})
}

fn first_labels(labels: &Labels, mask: &Mask) -> Labels {
    let mut first = Labels::new();
    for (name, value) in labels.iter().take(MAX_LABELS) {
        first.insert(
            text::clipped(&mask.apply(name), 60),
            text::clipped(&mask.apply(value), 500),
        );
    }
    first
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StateDir;

    /// Receives a notification of one alert that began at an hour of the day, and lasts 30 minutes.
    fn receive(database: &Database, group: &str, status: &str, hour: u8) -> Receipt {
        let alert = json!({
            "status": status,
            "labels": {"alertname": "DiskFull"},
            "startsAt": format!("2026-01-01T{hour:02}:00:00Z"),
            "endsAt": format!("2026-01-01T{hour:02}:30:00Z"),
        });
        let body = json!({"groupKey": group, "status": status, "alerts": [alert]});
        let receiver = Receiver {
            database,
            template: "triage",
            max_tasks_per_hour: 2,
            mask: &Mask::default(),
            now: "2026-01-01T12:00:00Z".parse().unwrap(),
        };
        let notification = Notification::parse(body.to_string().as_bytes()).unwrap();
        receiver.receive(&notification).unwrap()
    }

    #[test]
    fn each_episode_gets_one_task_up_to_the_hourly_limit() {
        let folder = tempfile::tempdir().unwrap();
        let state_dir = StateDir::under(folder.path(), "repo".into());
        let database = &state_dir.create_database().unwrap();
        assert_eq!(receive(database, "a", "resolved", 1), Receipt::NoTask);
        assert_eq!(receive(database, "a", "firing", 1), Receipt::TaskRequested);
        assert_eq!(receive(database, "a", "firing", 1), Receipt::AlreadyHasTask);
        assert_eq!(receive(database, "a", "firing", 2), Receipt::AlreadyHasTask);
        assert_eq!(
            receive(database, "a", "resolved", 2),
            Receipt::ResolutionNoted
        );
        assert_eq!(receive(database, "a", "firing", 1), Receipt::ResolvedSince);
        assert_eq!(receive(database, "a", "firing", 3), Receipt::TaskRequested);
        assert_eq!(
            receive(database, "a", "resolved", 2),
            Receipt::FiredAgainSince
        );
        assert_eq!(
            receive(database, "b", "firing", 3),
            Receipt::OverHourlyLimit
        );
    }
}
