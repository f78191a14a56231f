"""Adam as Kingma and Ba give it, to check the trainers against."""


class Adam:
    def __init__(self, epsilon=1e-8):
        self.epsilon = epsilon
        self.steps = 0
        self.mean = 0
        self.mean_square = 0

    def direction(self, gradient):
        """What the next step takes from the weights, at a learning rate of one."""
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.mean_square = 0.999 * self.mean_square + 0.001 * gradient**2
        size = (self.mean_square / (1 - 0.999**self.steps)) ** 0.5
        return self.mean / (1 - 0.9**self.steps) / (size + self.epsilon)
