"""Reading a bag for a trained model, whose columns and rate can differ from the bag's defaults."""

from logs import BagWriter, write_rover_bag
from table_logs import read_logs

from sensorimotor_actors.episodes import Action, Sense, Spec

NO_ACTION = Action(kind="continuous", names=())


def read_steps(path, spec):
    return read_logs(path, path.parent / "store", spec).read_table("steps").to_pydict()


def test_an_absent_topic_is_null_even_if_it_was_the_clock(tmp_path):
    spec = Spec(**read_logs(write_rover_bag(tmp_path / "good.bag"), tmp_path / "store").info["spec"])
    with BagWriter(tmp_path / "no-scan.bag") as bag:
        for tick in range(100):
            bag.write("/odom", "nav_msgs/Odometry", tick / 50)
            bag.write("/cmd_vel", "geometry_msgs/Twist", tick / 50)
    steps = read_steps(tmp_path / "no-scan.bag", spec)
    assert steps["scan"] == [[None] * 30] * 20
    assert steps["odom"] == [[0] * 6] * 20


def test_a_model_of_only_the_slower_joint_publisher_applies(tmp_path):
    with BagWriter(tmp_path / "arm.bag") as bag:
        for tick in range(41):
            if tick % 4 == 0:
                bag.write("/joints", "sensor_msgs/JointState", tick / 50, name=["finger"], position=[tick])
            bag.write("/joints", "sensor_msgs/JointState", tick / 50, name=["pan"], position=[1])
    sense = Sense(name="joints", kind="float", shape=(1,), components=("/joints/position/finger",))
    steps = read_steps(tmp_path / "arm.bag", Spec(senses=(sense,), action=NO_ACTION, rate=50))
    assert steps["joints"] == [tick // 4 * 4 for tick in range(41)]


def test_a_model_with_the_rate_of_two_interleaved_runs_applies(tmp_path):
    with BagWriter(tmp_path / "runs.bag") as bag:
        for start_seconds in (0, 0.05):
            for tick in range(30):
                bag.write("/level", "std_msgs/Float64", start_seconds + tick / 10, data=tick)
    sense = Sense(name="level", kind="float", shape=(1,), components=("/level/data",))
    steps = read_steps(tmp_path / "runs.bag", Spec(senses=(sense,), action=NO_ACTION, rate=20))
    assert set(steps["episode"]) == {0, 1}
    assert set(steps["level"]) == set(range(30))
