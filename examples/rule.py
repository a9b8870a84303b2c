"""A method of your own: shrink the step of a gradient that is later than usual."""


def build(power=1.0):
    def rule(update):
        usual = update.state.get("usual", 1.0)
        update.state["usual"] = 0.99 * usual + 0.01 * update.delay
        lateness = (1 + update.delay) / (1 + usual)
        update.apply(step=update.step / max(1.0, lateness) ** power)

    return rule
