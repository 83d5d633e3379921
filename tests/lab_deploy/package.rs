//! The Debian package, made from the binary under test and installed on overlays of the system's folders.

use std::path::Path;

use crate::support::lab::{self, Lab};
use crate::support::*;
use crate::{OK, shipped, site};

const PROFILE: &str = "/etc/apparmor.d/outgate";

#[test]
#[ignore = "lab"]
fn the_package_installs_runs_a_job_and_leaves_again() {
    lab::run(&["dpkg", "dpkg-shlibdeps", "curl", "man", "systemd-analyze"], |lab| {
        let [secure, _plain] = site(lab);
        let build = format!(
            "DPKG_DEB_COMPRESSOR_TYPE=none {} {OUTGATE} out",
            shipped("deploy/debian/build").display()
        );
        let package = lab.sh(&build).success().stdout;
        overlay_the_system(lab);
        lab.sh(&format!("dpkg --install {package}")).success();
        lab.sh("dpkg-query --show --showformat '${Depends}' outgate").says("libc6");
        assert_eq!(lab.sh("dpkg --verify outgate").success().stdout, "");

        lab.trust_ca();
        let user = |script: &str| lab.as_user("sh").env("PATH", "/usr/bin:/bin").args(["-ec", script]).run();
        user(&format!("mkdir work; cd work; outgate exec --allow {OK} -- curl -fsS https://{OK}/"))
            .success()
            .says("hello")
            .says("the boundary held");
        assert_eq!(secure.requests().len(), 1);
        user("outgate log verify .local/state/outgate").success();
        user("man outgate-log-verify").success().says("--key");
        user(
            r#"bash -c '. /usr/share/bash-completion/completions/outgate
               COMP_WORDS=(outgate exec --ima) COMP_CWORD=2; _outgate outgate --ima exec; echo "$COMPREPLY"'"#,
        )
        .says("--image");
        user(&format!("outgate explain {OK} --config /etc/outgate/policy.yaml"))
            .exits(1)
            .says("HOST_NOT_ALLOWED");
        lab.sh("systemd-analyze verify outgate.service outgate.socket").success().never_says("outgate.s");

        // An older AppArmor would fail on the profile, so it waits for a package that brings version 4.
        assert!(!Path::new(PROFILE).exists());
        lab.sh("mkdir -p four/DEBIAN four/etc/apparmor.d/abi; touch four/etc/apparmor.d/abi/4.0
                printf '%s\\n' 'Package: four' 'Version: 4' 'Architecture: all' 'Maintainer: -' 'Description: -' > four/DEBIAN/control
                dpkg-deb --build four; dpkg --install four.deb")
            .success();
        lab.sh(&format!("cat {PROFILE}")).says("profile outgate /usr/bin/outgate");

        lab.sh(&format!("echo '# mine' >> /etc/outgate/policy.yaml; dpkg --install {package}")).success();
        lab.sh("dpkg --remove outgate; cat /etc/outgate/policy.yaml").success().says("# mine");
        assert!(!Path::new(PROFILE).is_symlink() && !Path::new("/usr/bin/outgate").exists());
    });
}

/// Takes every write to the system's folders into the lab's own.
fn overlay_the_system(lab: &Lab) {
    lab.sh(r#"
        for folder in etc usr var; do
            mkdir -p overlay/$folder/upper overlay/$folder/work
            mount -t overlay -o "lowerdir=/$folder,upperdir=$PWD/overlay/$folder/upper,workdir=$PWD/overlay/$folder/work" lab /$folder
        done
        for file in etc/*; do rm -f "/$file"; cp "$file" /etc/; done
        # Small systems tell dpkg to leave manuals out, and indexing them all is slow.
        rm -rf /etc/dpkg/dpkg.cfg.d/* /etc/apparmor.d/abi/4.0 /var/lib/man-db/auto-update
    "#)
    .success();
}
