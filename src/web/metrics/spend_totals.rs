//! What each agent has ever spent, without reading the whole history at every scrape.
//!
//! The daemon keeps this month's spending in memory. What came before it no longer changes, so it
//! is summed once a month.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::spending::start_of_budget_periods;
use crate::model::names::Name;
use crate::model::spend::{Spend, Usage};

type UsageByAgent = BTreeMap<Name, Usage>;

#[derive(Default)]
pub struct SpendTotals {
    earlier: Mutex<Option<EarlierSpend>>,
}

struct EarlierSpend {
    before: Timestamp,
    by_agent: UsageByAgent,
}

impl SpendTotals {
    pub fn by_agent(
        &self,
        control: &ControlRepo,
        board: &Board,
        now: Timestamp,
    ) -> Result<UsageByAgent> {
        let cutoff = start_of_budget_periods(&board.trunk.approved.config.timezone, now);
        self.sum(cutoff, |since| control.spend_since(board, since))
    }

    /// `read_since` returns all that was spent from a time on, and perhaps more.
    fn sum(
        &self,
        cutoff: Timestamp,
        mut read_since: impl FnMut(Timestamp) -> Result<Spend>,
    ) -> Result<UsageByAgent> {
        let mut earlier = self.earlier.lock();
        let mut totals = match &*earlier {
            Some(earlier) if earlier.before == cutoff => earlier.by_agent.clone(),
            _ => {
                let mut by_agent = UsageByAgent::new();
                add_period(&mut by_agent, &read_since(Timestamp::MIN)?, ..cutoff);
                *earlier = Some(EarlierSpend {
                    before: cutoff,
                    by_agent: by_agent.clone(),
                });
                by_agent
            }
        };
        add_period(&mut totals, &read_since(cutoff)?, cutoff..);
        Ok(totals)
    }
}

fn add_period(totals: &mut UsageByAgent, spend: &Spend, period: impl RangeBounds<Timestamp>) {
    for (_task, agent, (at, _model), usage) in spend.all() {
        if period.contains(at) {
            *totals.entry(agent.clone()).or_default() += *usage;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spend::Account;

    fn hour(number: i64) -> Timestamp {
        Timestamp::from_second(number * 3600).unwrap()
    }

    fn add_request(spend: &mut Spend, at: Timestamp) {
        let account = Account {
            task: "work".parse().unwrap(),
            run: at,
            agent: "coder".parse().unwrap(),
            project: None,
        };
        let usage = Usage {
            requests: 1,
            ..Usage::default()
        };
        spend.revise(&account, &Spend::line(at, "model"), Usage::default(), usage);
    }

    #[test]
    fn each_request_counts_once_and_the_history_is_read_once_for_each_cutoff() {
        let totals = SpendTotals::default();
        let mut whole_reads = 0;
        let mut count_requests = |spend: &Spend, cutoff: Timestamp| {
            let by_agent = totals.sum(cutoff, |since| {
                if since == Timestamp::MIN {
                    whole_reads += 1;
                }
                Ok(spend.clone())
            });
            let sum: Usage = by_agent.unwrap().into_values().sum();
            sum.requests
        };

        let mut spend = Spend::default();
        add_request(&mut spend, hour(1));
        add_request(&mut spend, hour(2));
        assert_eq!(count_requests(&spend, hour(2)), 2);
        add_request(&mut spend, hour(3));
        assert_eq!(count_requests(&spend, hour(2)), 3);
        assert_eq!(count_requests(&spend, hour(4)), 3);
        assert_eq!(whole_reads, 2);
    }
}
