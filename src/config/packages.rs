//! The key `packages`, on an entry and on an environment.

use std::sync::Arc;

use super::loader::{Fields, Loader};
use super::{Place, schema, values};
use crate::policy::Environment;
use crate::policy::inspect::Inspection;
use crate::policy::packages::{CutOff, PackageRules};

impl Loader<'_> {
    pub fn package_rules(&mut self, parent: &Fields) -> PackageRules {
        let fields = self.section(parent, "packages", &schema::PACKAGES);
        let min_age = self.value(fields.get("min_age"), |text| match text.eq_ignore_ascii_case("default") {
            true => Ok(CutOff::OF_PRESETS),
            false => values::min_age(text).map(|age| CutOff { min_age: Some(age), ..CutOff::default() }),
        });
        let before = self.value(fields.get("before"), values::cut_off_date);
        let [deny, except] = ["deny", "except"].map(|key| {
            let field = self.optional(&fields, key);
            self.list(field, str::parse)
        });
        PackageRules {
            cut_off: CutOff::asked_for(min_age.and_then(|cut_off| cut_off.min_age), before).map(|cut_off| {
                CutOff { is_default: before.is_none() && min_age == Some(CutOff::OF_PRESETS), ..cut_off }
            }),
            deny,
            except,
            record: self.value(fields.get("record"), values::boolean),
            indexes: self.without_quoting(|loader| loader.list(fields.get("index"), values::index)),
        }
    }

    /// Puts each entry that names packages under the environment's rules, and those of the flags.
    pub fn apply_package_rules(&mut self, environment: &mut Environment, own: &PackageRules, place: &Place) {
        let flags = &self.overrides.packages;
        if [own, flags].iter().all(|rules| **rules == PackageRules::default()) {
            return;
        }
        for entry in environment.inspect.iter_mut().chain(&mut environment.offered) {
            if let Some(ruled) = entry.under(own, flags) {
                *entry = Arc::new(ruled);
            }
        }
        let is_asked_for =
            !own.deny.is_empty() || own.has_cut_off() && own.cut_off != Some(CutOff::OF_PRESETS);
        if is_asked_for && !has_entry_for(environment.entries(), own) {
            self.warn_at(place.clone(), format_args!("`packages` has no effect here: {NO_ENTRY}"));
        }
    }

    /// A flag that asks for a safeguard must not be passed over in silence.
    pub fn check_package_flags(&mut self, in_use: &[&Environment]) {
        let flags = &self.overrides.packages;
        if !flags.has_effect() || has_entry_for(in_use.iter().flat_map(|each| &each.inspect), flags) {
            return;
        }
        if has_entry_for(in_use.iter().flat_map(|each| &each.offered), flags) {
            return self.note(
                "the flags about packages hold only for a registry that you answer with \"downloads only\""
                    .into(),
            );
        }
        let message = format!("the flags about packages would have no effect: {NO_ENTRY}");
        self.error_at(Place::whole("the command line"), message);
    }
}

pub(super) const NO_ENTRY: &str = "no inspected host is a registry that they apply to. That takes the preset npm, pypi or cargo, which \
    outside `exec` is inspected only with tls.ca, or an `inspect` entry with such a profile";

fn has_entry_for<'e>(mut entries: impl Iterator<Item = &'e Arc<Inspection>>, rules: &PackageRules) -> bool {
    entries.any(
        |entry| if rules.has_cut_off() { entry.packages.has_cut_off() } else { entry.packages.has_effect() },
    )
}
