/* A PETSc program that knows nothing of ldusolve: -u'' = 2 on a line, whose answer is x(1 - x). */
#include <petscksp.h>

int main(int argc, char **argv)
{
    const PetscInt n = 1999;
    const PetscReal h = 1.0 / (n + 1);
    PetscInt first, last;
    PetscReal peak;
    Mat A;
    Vec x, b;
    KSP ksp;

    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, n, n, 3, NULL, 1, NULL, &A));
    PetscCall(MatGetOwnershipRange(A, &first, &last));
    for (PetscInt i = first; i < last; i++) {
        const PetscInt columns[] = {i - 1, i, i + 1 < n ? i + 1 : -1};
        const PetscScalar values[] = {-1, 2, -1};
        PetscCall(MatSetValues(A, 1, &i, 3, columns, values, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(A, MAT_FINAL_ASSEMBLY));
    PetscCall(MatAssemblyEnd(A, MAT_FINAL_ASSEMBLY));
    PetscCall(MatCreateVecs(A, &x, &b));
    PetscCall(VecSet(b, 2 * h * h));

    PetscCall(KSPCreate(PETSC_COMM_WORLD, &ksp));
    PetscCall(KSPSetOperators(ksp, A, A));
    PetscCall(KSPSetFromOptions(ksp));
    PetscCall(KSPSolve(ksp, b, x));
    PetscCall(VecMax(x, NULL, &peak));
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "peak %.6f\n", (double)peak));

    PetscCall(KSPDestroy(&ksp));
    PetscCall(VecDestroy(&x));
    PetscCall(VecDestroy(&b));
    PetscCall(MatDestroy(&A));
    return PetscFinalize();
}
