# An autoscaling Ray cluster on AWS for sensorimotor. docs/cluster.md goes through it.
#
#   python -m pip wheel --no-deps --wheel-dir dist .
#   mkdir -p ~/.ray && (umask 077; test -s ~/.ray/auth_token || openssl rand -hex 32 > ~/.ray/auth_token)
#   ray up cluster.yaml
#   ray dashboard cluster.yaml      # an SSH tunnel to http://127.0.0.1:8265
cluster_name: sensorimotor
max_workers: 24
upscaling_speed: 4.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-1
  cache_stopped_nodes: false
  # No security_group is given, so Ray makes one that admits SSH, and traffic between the cluster's own nodes.
  # No Ray port is reachable from outside: the dashboard listens on the head's loopback, behind the tunnel.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # With no CPUs on offer, the head only coordinates, and all work makes the cluster grow.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with NVIDIA's driver. EC2 looks up the region's current image by this name.
      # The pinned packages need glibc 2.28 and, on a GPU, driver 580. Ray's default image has neither.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
      # Nodes reach the store through an instance profile, so that no key is ever copied. docs/cluster.md has the policies.
      IamInstanceProfile: {Name: sensorimotor-head}
  cpu:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      ImageId: *image
      # Losing a node loses only its work in progress.
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: sensorimotor-worker}
    worker_setup_commands:
      - &install_uv >-
        test -d ~/uv || (sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-pip
        && python3 -m pip install --target ~/uv uv)
      # Ray refuses a node whose Python differs from the head's, even in the patch number.
      - &create_environment >-
        test -d ~/env || ~/uv/bin/uv venv --seed --managed-python --python "$(cat ~/sensorimotor/head/python-version)" ~/env
      - &configure_shell >-
        grep -q RAY_AUTH_MODE ~/.bashrc || echo 'export PATH=~/env/bin:$PATH RAY_AUTH_MODE=token' >> ~/.bashrc
      # The CPU build of torch omits several gigabytes of CUDA libraries.
      - &install_project >-
        ~/uv/bin/uv pip install --python ~/env --torch-backend cpu --compile-bytecode --only-binary pybullet
        --find-links ~/sensorimotor/head --constraint ~/sensorimotor/constraints.txt
        boto3 "$(ls -t ~/sensorimotor/dist/*.whl | head -n 1)[formats,robot,search,vision]"
  gpu:
    # The label keeps CPU work away, so these start only for compute.gpu=true.
    labels: {reserved-for: gpu}
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: sensorimotor-worker}
    worker_setup_commands:
      - *install_uv
      - *create_environment
      - *configure_shell
      # PyPI's build of torch includes CUDA. The next command keeps it, because it satisfies the requirement.
      - ~/uv/bin/uv pip install --python ~/env --constraint ~/sensorimotor/constraints.txt torch
      - *install_project

file_mounts:
  ~/sensorimotor/dist: ./dist
  ~/sensorimotor/constraints.txt: ./constraints.txt
  ~/.ray/auth_token: ~/.ray/auth_token

# The head writes its Python version and its build of PyBullet here, and Ray copies them to each new worker.
cluster_synced_files:
  - ~/sensorimotor/head

# Every node gets the head's Python and this project. `submit` sends newer code, but not newer dependencies.
setup_commands: []
head_setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y g++
  - *install_uv
  - test -d ~/env || ~/uv/bin/uv venv --seed --managed-python --python 3.14 ~/env
  - mkdir -p ~/sensorimotor/head && ~/env/bin/python -V | cut -d ' ' -f 2 > ~/sensorimotor/head/python-version
  # PyBullet has no wheel for Python 3.14, and takes minutes to compile. A later `ray up` finds this wheel.
  - >-
    CPPFLAGS="-g0 -w" ~/env/bin/pip wheel --no-deps --constraint ~/sensorimotor/constraints.txt
    --find-links ~/sensorimotor/head --wheel-dir ~/sensorimotor/head pybullet
  - *configure_shell
  - *install_project
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
