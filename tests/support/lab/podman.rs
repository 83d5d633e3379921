//! Podman inside a lab. Every command there, outgate included, finds its configuration in the environment,
//! so plain `podman …` works: as root, and through [`Lab::as_user`].

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::super::{Run, dedent, write};
use super::Lab;

/// The programs that a test with containers needs.
pub const PODMAN: &[&str] = &["podman", "runc", "iptables", "tar", "busybox", "/usr/lib/podman/netavark"];

impl Lab {
    /// A folder with the root file system of a small image: static busybox and all its applets.
    pub fn busybox_root(&self, name: &str) -> PathBuf {
        self.sh(&format!(
            r#"
            mkdir -p {name}/bin {name}/etc {name}/tmp && cd {name} && chmod 1777 tmp
            cp "$(command -v busybox)" bin/busybox
            for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
            "#
        ))
        .success();
        self.path(name)
    }

    /// Copies a program to `to` below `root`, with the shared libraries that it needs.
    pub fn install_program(&self, program: &Path, root: &Path, to: &str) {
        let listing = Command::new("ldd").arg(program).run().stdout;
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        for (from, to) in libraries.map(|path| (Path::new(path), path)).chain([(program, to)]) {
            let to = root.join(to.trim_start_matches('/'));
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::copy(from, to).unwrap();
        }
    }

    /// Makes the image `localhost/NAME` from a folder, in the store of whoever runs `podman`: pass
    /// `Command::new("podman")` or `lab.as_user("podman")`. `changes` are Containerfile instructions.
    pub fn import_image(&self, mut podman: Command, name: &str, root: &Path, changes: &[&str]) -> String {
        let (archive, image) = (self.path(&format!("{name}.tar")), format!("localhost/{name}"));
        Command::new("tar").arg("-C").arg(root).arg("-cf").arg(&archive).arg(".").run().success();
        podman.arg("import").args(changes.iter().flat_map(|change| ["--change", change]));
        podman.arg(&archive).arg(&image).run().success();
        fs::remove_file(archive).unwrap();
        image
    }

    /// As [`Lab::import_image`], with a configuration and annotations that no builder would write.
    pub fn craft_image(
        &self,
        mut podman: Command,
        name: &str,
        root: &Path,
        config: Value,
        annotations: Value,
    ) -> String {
        podman
            .arg("load")
            .arg("--input")
            .arg(self.image_archive(name, root, config, annotations))
            .run()
            .success();
        format!("localhost/{name}")
    }

    /// The image `localhost/NAME`, as a file for an engine to load.
    pub fn image_archive(&self, name: &str, root: &Path, config: Value, annotations: Value) -> PathBuf {
        let layout = self.path(&format!("{name}.oci"));
        let blob = |kind: &str, bytes: Vec<u8>| {
            let hash = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes));
            write(layout.join("blobs/sha256").join(&hash), &bytes);
            json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{hash}"), "size": bytes.len()})
        };
        let layer =
            blob("layer.v1.tar", Command::new("tar").arg("-cC").arg(root).arg(".").output().unwrap().stdout);
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let config = json!({
            "architecture": architecture, "os": "linux", "config": config, "history": [{}],
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = blob("config.v1+json", config.to_string().into());
        let manifest =
            json!({"schemaVersion": 2, "config": config, "layers": [layer], "annotations": annotations});
        let mut manifest = blob("manifest.v1+json", manifest.to_string().into());
        let image = format!("localhost/{name}");
        manifest["annotations"] = json!({"org.opencontainers.image.ref.name": image, "io.containerd.image.name": format!("{image}:latest")});
        write(layout.join("index.json"), json!({"schemaVersion": 2, "manifests": [manifest]}).to_string());
        write(layout.join("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}).to_string());
        self.sh(&format!("tar -cf {name}.tar -C {name}.oci .")).success();
        self.path(&format!("{name}.tar"))
    }
}

pub(super) fn variables(folder: &Path) -> [(&'static str, PathBuf); 2] {
    [
        ("CONTAINERS_CONF", folder.join("containers.conf")),
        ("CONTAINERS_STORAGE_CONF", folder.join("storage.conf")),
    ]
}

pub(super) fn configure(dir: &Path) {
    for (folder, run) in
        [("podman", "/run".to_owned()), ("podman-user", format!("/run/user/{}", super::USER_ID))]
    {
        let folder = dir.join(folder);
        let home = folder.display();
        // runc, because crun fails on hybrid cgroups. The ulimits, because Podman's defaults may be more
        // than the machine lets it raise them to.
        let engine = format!(
            r#"
            [containers]
            default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]
            log_driver = "k8s-file"
            [engine]
            runtime = "runc"
            cgroup_manager = "cgroupfs"
            events_logger = "none"
            tmp_dir = "{run}/libpod"
            [network]
            network_backend = "netavark"
            network_config_dir = "{home}/networks"
            "#
        );
        let storage = format!(
            r#"
            [storage]
            driver = "overlay"
            graphroot = "{home}/storage"
            rootless_storage_path = "{home}/storage"
            runroot = "{run}/containers"
            "#
        );
        for ((_, path), text) in variables(&folder).into_iter().zip([engine, storage]) {
            write(path, dedent(&text));
        }
    }
}
