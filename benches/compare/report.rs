//! Medians and targets, as Markdown.

use std::collections::BTreeMap;

use crate::common::table::{self, figure, median};
use crate::proxies::Proxy;
use crate::sample::Sample;
use crate::workloads::{Base, Metric, TARGETS, Target, WORKLOADS};

/// The share of a core that other work may take before a sample counts as disturbed.
const DISTURBED_PERCENT: f64 = 15.0;

#[derive(Default)]
pub struct Results(BTreeMap<(&'static str, Proxy), Vec<Sample>>);

impl Results {
    pub fn add(&mut self, workload: &'static str, proxy: Proxy, sample: Sample) {
        self.0.entry((workload, proxy)).or_default().push(sample);
    }

    pub fn print(&self, proxies: &[Proxy]) {
        let head = ["Target", "Compared with", "Goal", "Reached", "Met"].map(String::from).to_vec();
        let targets: Vec<_> = TARGETS.iter().filter_map(|target| self.judge(target)).collect();
        if !targets.is_empty() {
            table::print(&[vec![head], targets].concat());
        }

        let names = proxies.iter().map(|proxy| proxy.name());
        let mut rows = vec![["Median ± half the range"].into_iter().chain(names).map(String::from).collect()];
        for workload in WORKLOADS.iter().filter(|workload| self.0.keys().any(|key| key.0 == workload.name)) {
            for &metric in workload.metrics {
                let cells = proxies.iter().map(|&proxy| cell(&self.values(workload.name, proxy, metric)));
                rows.push(
                    [format!("`{}`: {}", workload.name, metric.label())].into_iter().chain(cells).collect(),
                );
            }
        }
        table::print(&rows);

        let samples = || self.0.values().flatten();
        let shares = samples().filter_map(|sample| sample.get(&Metric::Disturbance));
        let disturbed = shares.filter(|&&share| share > DISTURBED_PERCENT).count();
        println!(
            "Other work took over {DISTURBED_PERCENT}% of a core in {disturbed} of {} samples.",
            samples().count()
        );
    }

    /// `None` if a figure that the target needs was not measured.
    fn judge(&self, target: &Target) -> Option<Vec<String>> {
        let of = |workload, proxy| median(&self.values(workload, proxy, target.metric));
        let peer = |proxy: Proxy| Some((of(target.workload, proxy)?, proxy.name().to_owned()));
        let (base, compared_with) = match target.base {
            Base::BestPeer => [Proxy::Tinyproxy, Proxy::Squid, Proxy::SquidDstdomain]
                .into_iter()
                .filter_map(peer)
                .min_by(|one, other| one.0.total_cmp(&other.0))?,
            Base::Peer(proxy) => peer(proxy)?,
            Base::Own(workload) => (of(workload, Proxy::Outgate)?, format!("its own `{workload}`")),
            Base::Nothing => (1.0, String::new()),
        };
        // Judged as printed, so that one descriptor more among thousands is not a miss.
        let reached = (of(target.workload, Proxy::Outgate)? / base * 1e3).round() / 1e3;
        let (goal, met) = (format!("≤ {}", target.at_most), reached <= target.at_most);
        let times = if matches!(target.base, Base::Nothing) { "" } else { "×" };
        let met = if met { "yes" } else { "**no**" };
        Some(vec![target.what.into(), compared_with, goal + times, figure(reached) + times, met.into()])
    }

    fn values(&self, workload: &'static str, proxy: Proxy, metric: Metric) -> Vec<f64> {
        let samples = self.0.get(&(workload, proxy)).into_iter().flatten();
        samples.filter_map(|sample| sample.get(&metric).copied()).collect()
    }
}

fn cell(values: &[f64]) -> String {
    let Some(median) = median(values) else { return String::new() };
    let (least, most) = values.iter().fold((median, median), |(least, most), &v| (v.min(least), v.max(most)));
    match (most - least) / 2.0 / median * 100.0 {
        spread @ 1.5.. if median >= 0.01 => format!("{} ±{spread:.0}%", figure(median)),
        _ => figure(median),
    }
}
