"""lineax, diffrax, optimistix and jaxopt cases."""

import jax
import jax.numpy as jnp
from zoo_core import Affine, key, ramp


def spd():
    return jnp.diag(jnp.array([2.0, 3.0, 4.0]))


def decay(t, y, args):
    return -0.5 * y


def noise(t, y, args):
    return 0.2 * jnp.ones_like(y)


def below_half(t, y, args, **kwargs):
    return y[0] - 0.5


def residuals(y, args):
    return jnp.array([y[0] - 1, 3 * (y[1] - y[0] ** 2)])


def valley(y, args):
    return jnp.sum(residuals(y, args) ** 2)


def fit_error(affine):
    return jnp.sum((affine.apply(ramp(3)) - jnp.sin(ramp(3))) ** 2)


def build_lineax_solvers():
    import lineax as lx

    tol = {"rtol": 1e-5, "atol": 1e-5}
    direct = [lx.LU, lx.QR, lx.SVD, lx.Cholesky, lx.Diagonal, lx.Triangular]
    return [
        *(make() for make in (*direct, lx.Tridiagonal)),
        *(make(**tol) for make in (lx.CG, lx.BiCGStab, lx.GMRES, lx.LSMR)),
        lx.Normal(lx.CG(**tol)),
        lx.AutoLinearSolver(well_posed=True),
    ]


def use_lineax_solvers(solvers):
    import lineax as lx

    tags = (lx.diagonal_tag, lx.positive_semidefinite_tag, lx.lower_triangular_tag)
    op = lx.MatrixLinearOperator(spd(), tags)
    return [lx.linear_solve(op, ramp(3), s, throw=False).value for s in solvers]


def build_lineax_operators():
    import lineax as lx

    struct = jax.ShapeDtypeStruct((3,), jnp.float32)
    return [
        lx.MatrixLinearOperator(spd(), lx.positive_semidefinite_tag),
        lx.PyTreeLinearOperator(spd(), struct),
        2.0 * lx.IdentityLinearOperator(struct),
    ]


def use_lineax_operators(ops):
    import lineax as lx

    return [op.mv(ramp(3)) for op in ops], lx.is_positive_semidefinite(ops[0])


def build_lineax_solution():
    import lineax as lx

    return lx.linear_solve(lx.MatrixLinearOperator(spd() + 0.1), ramp(3), lx.LU())


def use_lineax_solution(sol):
    import lineax as lx

    op = lx.MatrixLinearOperator(spd() + 0.1)
    again = lx.linear_solve(op, ramp(3) + 1, lx.LU(), state=sol.state)
    return sol.value, sol.result == lx.RESULTS.successful, again.value


def _integrate(terms=None, solver=None, t1=2.0, **kwargs):
    import diffrax as dx

    terms = dx.ODETerm(decay) if terms is None else terms
    solver = dx.Tsit5() if solver is None else solver
    y0 = jnp.array([1.0, 2.0])
    return dx.diffeqsolve(terms, solver, 0.0, t1, 0.25, y0, max_steps=32, **kwargs)


def build_diffrax_solution():
    return _integrate()


def use_diffrax_solution(sol):
    import diffrax as dx

    return sol.ts, sol.ys, sol.stats["num_steps"], sol.result == dx.RESULTS.successful


def build_diffrax_dense():
    import diffrax as dx

    saveat = dx.SaveAt(dense=True, solver_state=True, controller_state=True)
    return _integrate(saveat=saveat, stepsize_controller=dx.PIDController(1e-3, 1e-5))


def use_diffrax_dense(sol):
    return sol.evaluate(0.7), sol.derivative(1.1)


def build_diffrax_event():
    import diffrax as dx
    import optimistix as optx

    event = dx.Event(below_half, optx.Newton(1e-4, 1e-4))
    return _integrate(solver=dx.Heun(), t1=5.0, event=event)


def use_diffrax_event(sol):
    import diffrax as dx

    return sol.ts, sol.ys, sol.event_mask, sol.result == dx.RESULTS.event_occurred


def build_diffrax_sde():
    import diffrax as dx

    path = dx.VirtualBrownianTree(0.0, 2.0, 0.1, (), key())
    terms = dx.MultiTerm(dx.ODETerm(decay), dx.ControlTerm(noise, path))
    return terms, _integrate(terms, dx.Euler(), saveat=dx.SaveAt(dense=True))


def use_diffrax_sde(pair):
    terms, sol = pair
    return sol.evaluate(0.6), terms.terms[1].contr(0.2, 0.9)


def build_diffrax_problem():
    import diffrax as dx

    return {
        "terms": dx.ODETerm(decay),
        "solver": dx.Kvaerno3(),
        "stepsize_controller": dx.PIDController(1e-2, 1e-3),
        "saveat": dx.SaveAt(ts=[0.5, 1.0]),
        "adjoint": dx.RecursiveCheckpointAdjoint(),
    }


def use_diffrax_problem(problem):
    return _integrate(**problem).ys


def build_optx_bfgs():
    import optimistix as optx

    return optx.minimise(valley, optx.BFGS(1e-4, 1e-4), jnp.zeros(2), throw=False)


def use_optx_bfgs(sol):
    import optimistix as optx

    direction = sol.state.f_info.hessian_inv.mv(jnp.ones(2))
    return sol.value, sol.result == optx.RESULTS.successful, direction


def build_optx_least_squares():
    import optimistix as optx

    solver = optx.LevenbergMarquardt(1e-4, 1e-4)
    return optx.least_squares(residuals, solver, jnp.zeros(2), throw=False)


def use_optx_least_squares(sol):
    return sol.value, sol.state.f_info.jac.mv(jnp.ones(2))


def build_optx_solvers():
    import optimistix as optx

    return [optx.BFGS(1e-4, 1e-4), optx.NonlinearCG(1e-3, 1e-3)]


def use_optx_solvers(solvers):
    import optimistix as optx

    return [optx.minimise(valley, s, jnp.zeros(2), throw=False).value for s in solvers]


def _jaxopt_solver(name):
    import jaxopt

    return getattr(jaxopt, name)(fit_error, maxiter=2)


def _jaxopt_run(name):
    return _jaxopt_solver(name).run(Affine(jnp.zeros(3), jnp.ones(3)))


def _jaxopt_resume(name, step):
    return jax.tree.leaves(_jaxopt_solver(name).update(step.params, step.state))


def build_jaxopt_gd():
    return _jaxopt_run("GradientDescent")


def use_jaxopt_gd(step):
    return _jaxopt_resume("GradientDescent", step)


def build_jaxopt_lbfgs():
    return _jaxopt_run("LBFGS")


def use_jaxopt_lbfgs(step):
    return _jaxopt_resume("LBFGS", step)
