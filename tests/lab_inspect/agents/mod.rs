//! The real Claude Code and Codex under `--agent`, against stand-ins for their APIs.

mod apis;
mod claude_code;
mod codex;
mod desk;
mod terminal;
