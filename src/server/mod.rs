//! Listeners, reload, drain, metrics and the control API.
