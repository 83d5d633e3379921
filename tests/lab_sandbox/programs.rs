//! Real programs that sandboxes are known to break.

use crate::job::*;
use crate::support::lab;
use crate::support::*;

#[test]
#[ignore = "lab"]
fn pythons_process_pool_and_chromium_run_with_and_without_landlock() {
    const POOL: &str = "import multiprocessing\n\
        if __name__ == '__main__':\n    print(multiprocessing.get_context('forkserver').Pool(2).map(abs, [-1, -2]))\n";
    lab::run(&["/usr/bin/python3", "chromium"], |lab| {
        let _origin = lab.http(ALLOWED, |_| Response::ok("<p>served</p>").with("Content-Type", "text/html"));
        for mode in ["on", "off"] {
            let mut job = Job::of_user(lab);
            job.variables.push(("OUTGATE_LANDLOCK", mode));
            job.write("pool.py", POOL);
            job.inside(ALLOW, "/usr/bin/python3 pool.py").success().says("[1, 2]");
            // With a profile of its own, it listens on a socket that keeps a second Chromium out.
            let chromium = "chromium --headless --no-sandbox --disable-gpu --user-data-dir=$HOME/profile --dump-dom http://ok.example.test/";
            job.inside(ALLOW, chromium).success().says("<p>served</p>");
        }
    });
}

#[test]
#[ignore = "lab"]
fn ssh_accepts_the_settings_that_root_has_added() {
    lab::run(&["ssh"], |lab| {
        lab.write("ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n");
        lab.write("ssh/ssh_config.d/10-user.conf", "User forge\nInclude more\n");
        lab.write("ssh/linked", "Port 2222\n");
        lab.sh("ln -s linked ssh/more; mount --bind ssh /etc/ssh").success();
        Job::of_user(lab)
            .inside(ALLOW, "ssh -G git.example.test")
            .success()
            .says("user forge\n")
            .says("port 2222\n");
    });
}

#[test]
#[ignore = "lab"]
fn root_unpacks_other_users_files_and_is_told_why_their_folder_is_closed() {
    lab::run(&["tar"], |lab| {
        let job = Job::of_root(lab);
        job.write("folder/file", "text");
        job.outside("tar cf files.tar --owner 1000 --group 1000 folder; rm -r folder").success();
        job.inside(ALLOW, "tar xf files.tar; chown -R 1000 folder; install -o 1000 folder/file copy")
            .success()
            .never_says("warning");
        assert_eq!(job.outside("stat -c %u folder/file copy").stdout, "0\n0\n");

        lab.give_to_user(job.path(""));
        job.inside(ALLOW, "touch new")
            .failure()
            .says("belongs to user 4242")
            .says("run outgate as that user");
        Job::of_user(lab).assert_fails_inside(ALLOW, "touch file; chown 1000 file");
    });
}

#[test]
#[ignore = "lab"]
fn maven_finds_its_mirror_and_fills_its_repository() {
    lab::run(&["mvn"], |lab| {
        let pom = |inner: &str| format!("<project><modelVersion>4.0.0</modelVersion>{inner}</project>");
        let name = "<groupId>lab</groupId><artifactId>parent</artifactId><version>1</version>";
        let job = Job::of_user(lab);
        job.write("mirror/lab/parent/1/parent-1.pom", pom(&format!("{name}<packaging>pom</packaging>")));
        job.write("pom.xml", pom(&format!("<parent>{name}</parent><artifactId>job</artifactId>")));
        // Java takes the home folder from the user's account.
        let home = lab.user_home();
        let mirror =
            format!("<id>lab</id><mirrorOf>*</mirrorOf><url>file://{}</url>", job.path("mirror").display());
        write(
            home.join(".m2/settings.xml"),
            format!(
                "<settings><servers><server><id>lab</id><password>CANARY</password></server></servers><mirrors><mirror>{mirror}</mirror></mirrors></settings>"
            ),
        );
        lab.give_to_user(&home);
        let script =
            "mvn -B validate; test -s ~/.m2/repository/lab/parent/1/parent-1.pom; cat ~/.m2/settings.xml";
        job.exec(ALLOW, script).env("HOME", &home).run().success().never_says("CANARY");
        assert!(!home.join(".m2/repository").exists());
    });
}
