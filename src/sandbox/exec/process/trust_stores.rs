//! Shows the sandbox's clients its roots, by mounting copies over the machine's stores. This runs in init.

use std::fs;
use std::io;
use std::path::Path;

use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};

use super::plan::{OWN_FOLDER, Plan};
use crate::sandbox::exec::trust;

const READ_ONLY: MountFlags = MountFlags::RDONLY.union(MountFlags::NOSUID).union(MountFlags::NODEV);

pub fn install(plan: &Plan) -> io::Result<()> {
    let Some(roots) = &plan.roots else { return Ok(()) };
    let own = Path::new(OWN_FOLDER);
    fs::write(trust::NODE_BUNDLE, roots.node_bundle())?;
    fs::write(own.join(trust::NPM_BUNDLE), roots.npm_bundle())?;
    if roots.is_for_all {
        fs::write(own.join(trust::BUNDLE), roots.bundle())?;
    }
    if !roots.replaces_stores {
        return Ok(());
    }
    let replaced = trust::SYSTEM_BUNDLES.iter().find_map(|path| fs::read(path).ok());
    let stores = roots.stores(&replaced.unwrap_or_default());
    let files = [
        (own.join("system-bundle.pem"), stores.system, &trust::SYSTEM_BUNDLES[..]),
        (own.join(trust::JAVA_STORE), stores.java, &trust::SYSTEM_JAVA_STORES),
    ];
    for (file, bytes, paths) in files {
        fs::write(&file, bytes)?;
        for path in paths.iter().map(Path::new).filter(|path| path.is_file()) {
            mount_bind(&file, path)?;
            mount_remount(path, READ_ONLY | MountFlags::BIND, "")?;
        }
    }

    // The browser's policy is a new file, which takes an overlay. An overlay shows what mounts had covered,
    // so a folder that any layer but the host's own files bears on is left alone.
    let additions = own.join("browser");
    let policy = additions.join(trust::BROWSER_POLICY);
    fs::create_dir_all(policy.parent().unwrap_or(own))?;
    fs::write(policy, stores.browser)?;
    for folder in
        trust::BROWSER_FOLDERS.map(Path::new).into_iter().filter_map(|path| path.canonicalize().ok())
    {
        let has_layer = plan.layers.iter().any(|(path, _)| Path::new(path).starts_with(&folder));
        if !has_layer {
            let layers =
                std::ffi::CString::new(format!("lowerdir={}:{}", additions.display(), folder.display()))?;
            // Without overlays, the browser alone distrusts the CA, and the summary says so.
            let _ = mount("outgate", &folder, "overlay", READ_ONLY, layers.as_c_str());
        }
    }
    Ok(())
}
