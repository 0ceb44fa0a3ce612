//! What `rdma bench` refuses before it looks for a port.

use crate::support::{Ran, Sandbox};

fn bench(arguments: &str) -> Ran {
    Sandbox::new().run(&[vec!["rdma", "bench"], arguments.split(' ').collect()].concat())
}

#[test]
fn an_address_of_the_fabric_is_no_host() {
    bench("--to 0002:c903:00a1:b2c3")
        .exits(2)
        .stderr_has("is a GUID, but perftest's control connection needs an IP address");
    assert_eq!(
        bench("--to 12 --ssh --json").exits(2).stdout_has("is a LID").json()["error"]["code"],
        "perftest-address"
    );
}

#[test]
fn options_that_cannot_work_are_refused() {
    bench("--latency").exits(2).stderr_has("--server|--to <HOST>|--loopback");
    bench("--loopback --ssh").exits(2).stderr_has("cannot be used with");
    bench("--loopback -a -D 5").exits(2).stderr_has("cannot be used with");
    bench("--loopback -s 3G").exits(2).stderr_has("below 2G");
    bench("--loopback --op atomic -s 64").exits(2).stderr_has("always moves 8 bytes");
    bench("--loopback --latency --gpu").exits(2).stderr_has("--op read or --op send");
    bench("--loopback --op wirte").exits(2).stderr_has("did you mean `write`");
    bench("--to localhost --peer-device mlx5_0").exits(2).stderr_has("needs --ssh or --loopback");
}
