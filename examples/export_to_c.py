"""Learn a two-link arm's inverse kinematics, export the network, and call it from a C `main`."""

import subprocess
from pathlib import Path

import torch

import fckan_kernels as fk

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>

#include "arm.h"

int main(int count, char **words) {
  float hand[ARM_INPUTS], angles[ARM_OUTPUTS];
  if (count != 1 + ARM_INPUTS) return 2;
  for (int k = 0; k < ARM_INPUTS; k++) hand[k] = strtof(words[1 + k], NULL);
  arm(hand, angles);
  printf("%.7f %.7f\n", angles[0], angles[1]);
  return 0;
}
"""


def hand(angles):
    """Where links of 0.7 m and 0.5 m end, for the angles of the shoulder and the elbow."""
    directions = angles.cumsum(-1)
    return torch.stack([directions.cos(), directions.sin()], -2) @ torch.tensor([0.7, 0.5])


torch.manual_seed(0)
angles = torch.rand(500, 2) * 1.5 + torch.tensor([0.0, 0.6])
model = fk.KAN([2, 5, 2])
print(fk.fit(model, hand(angles), angles, steps=40))

fk.export_c(model, "arm.c")
Path("main.c").write_text(MAIN)
subprocess.run(["cc", "-O2", "main.c", "arm.c", "-lm", "-o", "arm"], check=True)

goal = torch.tensor([0.3, 0.9])
printed = subprocess.check_output(["./arm", *map(str, goal.tolist())], text=True)
from_c = torch.tensor([float(word) for word in printed.split()])
print(f"C gives {from_c.tolist()}, and PyTorch {model(goal).tolist()}")
print(f"the hand misses its goal by {1000 * (hand(from_c) - goal).norm():.2f} mm")
