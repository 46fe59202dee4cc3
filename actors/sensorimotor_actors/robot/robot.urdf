<?xml version="1.0"?>
<!-- A disc on two driven wheels, 0.19 m apart, and two frictionless casters. x points forward and y to the left. -->
<robot name="robot">
  <link name="hull">
    <inertial><mass value="2"/><inertia ixx="0.02" iyy="0.02" izz="0.02" ixy="0" ixz="0" iyz="0"/></inertial>
    <!-- The visual geometry is a 1 cm box, so that the chassis stays out of the camera's view. -->
    <visual><geometry><box size="0.01 0.01 0.01"/></geometry></visual>
    <collision><geometry><cylinder radius="0.15" length="0.06"/></geometry></collision>
  </link>
  <link name="left_wheel">
    <inertial><mass value="0.3"/><inertia ixx="0.0003" iyy="0.0003" izz="0.0003" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><geometry><sphere radius="0.05"/></geometry></collision>
  </link>
  <joint name="left_axle" type="continuous">
    <parent link="hull"/><child link="left_wheel"/><origin xyz="0 0.095 0"/><axis xyz="0 1 0"/>
  </joint>
  <link name="right_wheel">
    <inertial><mass value="0.3"/><inertia ixx="0.0003" iyy="0.0003" izz="0.0003" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><geometry><sphere radius="0.05"/></geometry></collision>
  </link>
  <joint name="right_axle" type="continuous">
    <parent link="hull"/><child link="right_wheel"/><origin xyz="0 -0.095 0"/><axis xyz="0 1 0"/>
  </joint>
  <link name="front_caster">
    <inertial><mass value="0.05"/><inertia ixx="1e-05" iyy="1e-05" izz="1e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><geometry><sphere radius="0.02"/></geometry></collision>
  </link>
  <joint name="front_mount" type="fixed">
    <parent link="hull"/><child link="front_caster"/><origin xyz="0.11 0 -0.029"/>
  </joint>
  <link name="rear_caster">
    <inertial><mass value="0.05"/><inertia ixx="1e-05" iyy="1e-05" izz="1e-05" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><geometry><sphere radius="0.02"/></geometry></collision>
  </link>
  <joint name="rear_mount" type="fixed">
    <parent link="hull"/><child link="rear_caster"/><origin xyz="-0.11 0 -0.029"/>
  </joint>
</robot>
