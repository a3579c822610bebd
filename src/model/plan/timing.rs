//! When a plan runs, if that is not once and as soon as it is signed.

use jiff::{SignedDuration, Timestamp};

use crate::model::calendar::{Schedule, Zone};
use crate::model::layout;
use crate::model::values::{List, Moment};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Timing {
    pub not_before: Option<Timestamp>,
    /// The paths of the plans that must have succeeded first.
    pub after: Vec<String>,
    /// As it is written. It has been parsed once, so it is valid.
    pub schedule: Option<String>,
    /// Nothing starts after this.
    pub until: Option<Timestamp>,
}

impl Timing {
    pub(super) fn parse(fields: &super::Fields) -> Result<Self, String> {
        let mut timing = Self {
            not_before: parse_moment("not_before", &fields.not_before)?,
            until: parse_moment("until", &fields.until)?,
            ..Self::default()
        };
        for name in fields.after.iter().flat_map(|names| names.split(',')) {
            let name = name.trim().trim_start_matches("./");
            let name = name.trim_start_matches("plans/").trim_end_matches(".md");
            timing.after.push(format!("{}/{name}.md", layout::PLANS));
        }
        if !fields.schedule.is_empty() {
            let text = fields.schedule.join(" ");
            text.parse::<Schedule>()?;
            timing.schedule = Some(text);
        }
        if let (Some(start), Some(end)) = (timing.not_before, timing.until)
            && end <= start
        {
            return Err("`until` is not after `not_before`, so it would never run".into());
        }
        Ok(timing)
    }

    pub fn repeats(&self) -> bool {
        self.schedule.is_some()
    }

    /// The first slot after a time. `None` if there are no more.
    pub fn slot_after(&self, mut time: Timestamp, zone: &Zone) -> Option<Timestamp> {
        let schedule: Schedule = self.schedule.as_ref()?.parse().ok()?;
        // A slot at exactly `not_before` may run.
        if let Some(start) = self.not_before {
            time = time.max(start.checked_sub(SignedDuration::from_secs(1)).ok()?);
        }
        let slot = schedule.next_after(time, zone)?;
        self.until.is_none_or(|end| slot <= end).then_some(slot)
    }
}

fn parse_moment(key: &str, words: &List<String>) -> Result<Option<Timestamp>, String> {
    if words.is_empty() {
        return Ok(None);
    }
    match words.join(" ").parse() {
        Ok(Moment(time)) => Ok(Some(time)),
        Err(cause) => Err(format!("`{key}`: {cause}")),
    }
}
