//! Runs for Kubernetes pods: a pod joins with its own token, and its run ends when it does.

mod cluster;
mod join;
mod watch;

pub(super) use cluster::Cluster;
pub(super) use join::serve;
pub(super) use watch::end_runs_with_their_pods;
